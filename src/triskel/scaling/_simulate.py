"""Running a module as if its matrix products took narrow floats."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.extend.core import primitives

from triskel.errors import ArgumentTypeError
from triskel.scaling import _checks as check
from triskel.scaling import _jaxprs as jaxprs
from triskel.scaling._formats import FPFormat

# How many of an op's leading operands are rounded. A bias or a mask comes after them.
_ROUNDED = {"linear": 2, "linear_readout": 2, "matmul": 2, "scaled_dot_product_attention": 3}


def _rounded_operands(eqn: core.JaxprEqn) -> int:
    if eqn.primitive is primitives.dot_general_p:
        return 2
    # Differentiation splits an op into parts that keep its name, but not its operands.
    scopes = str(eqn.source_info.name_stack)
    return 0 if "jvp(" in scopes else _ROUNDED.get(jaxprs.library_op(eqn) or "", 0)


def _keys(key: jax.Array | None) -> Iterator[jax.Array | None]:
    """Endless fresh keys, made in batches because each split is slow to compile."""
    if key is None:
        yield from itertools.repeat(None)
    else:
        while True:
            batch = jax.random.split(key, 128)
            key = batch[0]
            yield from (batch[i] for i in range(1, len(batch)))


class _Rounder:
    """The rule for one pass through a jaxpr. Every rounding in it draws on a key of its own."""

    def __init__(self, fwd: FPFormat, bwd: FPFormat, key: jax.Array | None) -> None:
        self.fwd, self.bwd, self.keys = fwd, bwd, _keys(key)

    def body(self, jaxpr: core.ClosedJaxpr) -> Callable[..., list[Any]]:
        """An inner jaxpr as a function of a step number and its inputs."""
        key = next(self.keys)

        def call(step: Any, *inputs: Any) -> list[Any]:
            step_key = None if key is None else jax.random.fold_in(key, step)
            return jaxprs.run(jaxpr, inputs, _Rounder(self.fwd, self.bwd, step_key))

        return call

    def __call__(self, eqn: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        if not jaxprs.holds_product(eqn):
            return jaxprs.bind(eqn, operands)
        if count := _rounded_operands(eqn):
            rounded = self.round(self.fwd.quantise_fwd, operands[:count])
            results = jaxprs.bind(eqn, [*rounded, *operands[count:]])
            return self.round(self.bwd.quantise_bwd, results)
        if eqn.primitive.name in _CONTROL_FLOW:
            return _CONTROL_FLOW[eqn.primitive.name](self, eqn, operands)
        warnings.warn(
            f"simulate_format leaves the matrix products inside {eqn.primitive.name} unrounded: "
            "call FPFormat.quantise there yourself",
            stacklevel=2,
        )
        return jaxprs.bind(eqn, operands)

    def round(self, quantise: Callable[..., jax.Array], values: Sequence[Any]) -> list[Any]:
        arrays = map(jnp.asarray, values)
        return [quantise(x, key=next(self.keys)) if check.is_float(x) else x for x in arrays]


def _jit(rounder: _Rounder, eqn: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    return jaxprs.run(eqn.params["jaxpr"], operands, rounder)


def _checkpoint(rounder: _Rounder, eqn: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    body = rounder.body(core.ClosedJaxpr(eqn.params["jaxpr"], []))
    options = {name: eqn.params[name] for name in ("prevent_cse", "policy")}
    return jax.checkpoint(functools.partial(body, 0), **options)(*operands)


def _cond(rounder: _Rounder, eqn: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    branches = [rounder.body(branch) for branch in eqn.params["branches"]]
    return jax.lax.switch(operands[0], branches, 0, *operands[1:])


def _scan(rounder: _Rounder, eqn: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    consts, first, scanned = jaxprs.scan_operands(eqn, operands)
    body = rounder.body(eqn.params["jaxpr"])

    def step(state: Any, items: list[Any]) -> Any:
        count, carry = state
        results = body(count, *consts, *carry, *items)
        return (count + 1, results[: len(carry)]), results[len(carry) :]

    options = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
    (_, last), stacked = jax.lax.scan(step, (0, first), scanned, **options)
    return [*last, *stacked]


def _while(rounder: _Rounder, eqn: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    split = eqn.params["cond_nconsts"]
    end = split + eqn.params["body_nconsts"]
    test, body = rounder.body(eqn.params["cond_jaxpr"]), rounder.body(eqn.params["body_jaxpr"])
    _, last = jax.lax.while_loop(
        lambda state: test(state[0], *operands[:split], *state[1])[0],
        lambda state: (state[0] + 1, body(state[0], *operands[split:end], *state[1])),
        (0, operands[end:]),
    )
    return last


_CONTROL_FLOW = {
    primitives.jit_p.name: _jit,
    primitives.remat_p.name: _checkpoint,
    primitives.cond_p.name: _cond,
    primitives.scan_p.name: _scan,
    primitives.while_p.name: _while,
}


def simulate_format(
    module: Callable[..., Any], fwd_format: FPFormat, bwd_format: FPFormat
) -> Callable[..., Any]:
    """`module`, any JAX function, with its linear and attention ops in narrow formats.

    Each one's operands, but not its bias, are rounded to `fwd_format`, and its output's cotangent
    to `bwd_format`. Plain matrix products count as linear ops. Sums stay in the arrays' own dtype.

    The result takes `module`'s arguments and, if a format is stochastic, `rounding_key=`, which
    should be fresh at each step. Differentiate the result: a gradient taken inside `module` is
    just more products, and is rounded to `fwd_format`.
    """
    check.function("module", module)
    for name, fmt in (("fwd_format", fwd_format), ("bwd_format", bwd_format)):
        if not isinstance(fmt, FPFormat):
            raise ArgumentTypeError(f"{name} must be an FPFormat, not {type(fmt).__name__}")
    stochastic = "stochastic" in (fwd_format.rounding, bwd_format.rounding)

    @functools.wraps(module, updated=())
    def simulated(*args: Any, rounding_key: jax.Array | None = None, **kwargs: Any) -> Any:
        key = None
        if stochastic:
            key = check.random_key("rounding_key", rounding_key, "stochastic rounding")
        program = jaxprs.trace(module, args, kwargs)
        rounder = _Rounder(fwd_format, bwd_format, key)
        return program.output.unflatten(jaxprs.run(program.jaxpr, program.inputs, rounder))

    return simulated


def simulate_fp8(module: Callable[..., Any], rounding: str = "stochastic") -> Callable[..., Any]:
    """`simulate_format` with E4M3 forward and E5M2 backward."""
    return simulate_format(module, FPFormat(4, 3, rounding), FPFormat(5, 2, rounding))
