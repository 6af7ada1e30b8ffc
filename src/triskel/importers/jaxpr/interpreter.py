"""Walking a jaxpr, equation by equation."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive

from triskel.graph.node import Node, Shape
from triskel.graph.patterns import scalar
from triskel.importers.jaxpr import values
from triskel.importers.jaxpr.algebra import Algebra
from triskel.importers.jaxpr.arrays import Unsupported
from triskel.importers.jaxpr.lines import origin_of
from triskel.importers.jaxpr.noise import PublicNoise
from triskel.importers.jaxpr.values import Held, Refused


class Equation(NamedTuple):
    """What a rule may need to know besides its operands."""

    primitive: Primitive
    params: dict[str, Any]
    #: The abstract values of the operands and of the results.
    inputs: list[Any]
    outputs: list[Any]

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def shape(self) -> Shape:
        return self.outputs[0].shape

    @property
    def dtype(self) -> Any:
        return self.outputs[0].dtype


class Translation(NamedTuple):
    """How to translate a primitive: `apply(interpreter, equation, *operands)`."""

    apply: Callable[..., Any]
    #: Whether it takes operands whose broadcasts are not yet carried out.
    lazy: bool
    #: Whether it should translate an equation of constants too, and not leave that to JAX.
    folds: bool
    #: Whether it only calls other jaxprs, and so can pass a refused operand on to them.
    calls: bool


RULES: dict[str, Translation] = {}


def rule(*names: str, lazy: bool = False, folds: bool = True, calls: bool = False) -> Any:
    """Register a function as the rule for some primitives."""

    def register(apply: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, Translation(apply, lazy or calls, folds, calls)))
        return apply

    return register


_ELSEWHERE = (
    "Compute it before `from_jax`, from constants alone, or on a host after revealing its operand."
)
_ADVICE = {
    ("svd",): "For least squares, use `solve` on the normal equations; or reveal the matrix.",
    ("approx_top_k",): "Use `lax.top_k`.",
    ("reduce", "reduce_window"): "Use a sum, a max or a min, or `lax.associative_scan`.",
    ("unvmap_any",): "Remove Equinox's `error_if`, since nobody can see its condition.",
    ("eig", "eigh", "schur"): "Use power iteration in a `fori_loop`, or reveal the matrix.",
    ("qr", "geqrf", "householder_product"): "Use `cholesky` or `solve` on the normal equations.",
    ("fft", "complex"): "Multiply by constant matrices of sines and cosines.",
    ("pure_callback", "io_callback"): "Workers run no Python. Write that part in JAX.",
    ("random_gamma", "rng_bit_generator"): "Draw the numbers beforehand, and scan over them.",
    ("new_ref", "get", "swap"): "Pass the array along as a value, without a `Ref`.",
}


class Interpreter(Algebra):
    """Turns jaxprs into nodes."""

    #: For how many turns a loop runs if it stops on a private value.
    max_turns: int | None = None

    @cached_property
    def noise(self) -> PublicNoise:
        return PublicNoise()

    def run(self, program: Jaxpr | ClosedJaxpr, args: Sequence[Held]) -> list[Held]:
        jaxpr, consts = _opened(program)
        outer = self.origin
        scope: dict[Any, Held] = dict(zip(jaxpr.invars, args, strict=True))
        for var, const in zip(jaxpr.constvars, consts, strict=True):
            scope[var] = values.from_array(self, const, var.aval.dtype)

        def read(var: Any) -> Held:
            literal = isinstance(var, Literal)
            return values.from_array(self, var.val, var.aval.dtype) if literal else scope[var]

        for eqn in jaxpr.eqns:
            self.origin = origin_of(eqn, outer)
            name, where, given = eqn.primitive.name, self.origin, [*map(read, eqn.invars)]
            results = self._equation(eqn, given)
            if not (name in RULES and RULES[name].calls):
                self.noise.see(name, given, results, where)
            scope.update(zip(eqn.outvars, results, strict=True))
        self.origin = outer
        return [read(var) for var in jaxpr.outvars]

    def call(self, fn: Callable[..., Any], avals: Sequence[Any], args: Sequence[Node]) -> Any:
        """Translate a JAX function that stands in for a primitive."""
        shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
        return self.run(jax.jit(fn).trace(*shapes).lojax.jaxpr, args)

    def _equation(self, eqn: JaxprEqn, args: list[Held]) -> list[Held]:
        name, origin = eqn.primitive.name, self.origin
        inputs, outputs = ([var.aval for var in side] for side in (eqn.invars, eqn.outvars))
        e, found = Equation(eqn.primitive, eqn.params, inputs, outputs), RULES.get(name)
        if found and found.calls:
            return list(found.apply(self, e, *args))
        if not outputs:  # Such as `jax.debug.print`, which must not show a secret.
            return []
        constant = all(map(values.is_constant, args)) and not eqn.effects
        refused = next((arg for arg in args if isinstance(arg, Refused)), None)
        if constant and (refused or not found or not found.folds or _is_narrow(e)):
            return self._by_jax(eqn, args)
        if refused:
            return [_through_bits(e, refused, args)] * len(outputs)
        try:
            return self._by_rule(found, e, [values.accepted(arg) for arg in args])
        except Unsupported as problem:
            if constant:
                return self._by_jax(eqn, args)
            to_bits = name == "bitcast_convert_type" and self.rounds(args[0])
            number = values.accepted(args[0]) if to_bits else None
            return [Refused(f"{origin}: JAX's `{name}` {problem}", number=number)] * len(outputs)

    def _by_jax(self, eqn: JaxprEqn, args: list[Held]) -> list[Held]:
        arrays = [values.to_array(x, var.aval) for x, var in zip(args, eqn.invars, strict=True)]
        results = eqn.primitive.bind(*arrays, **eqn.params)
        results = results if eqn.primitive.multiple_results else [results]
        return [values.from_array(self, array, array.dtype) for array in results]

    def _by_rule(self, found: Translation | None, e: Equation, args: list[Node]) -> list[Held]:
        if not found or not all(values.is_held(getattr(x, "dtype", object)) for x in e.outputs):
            advice = next((text for names, text in _ADVICE.items() if e.name in names), _ELSEWHERE)
            raise Unsupported(f"cannot run in a computation. {advice}")
        if not found.lazy:
            args = [self.full(x, aval.shape) for x, aval in zip(args, e.inputs, strict=True)]
        results = found.apply(self, e, *args)
        results = [results] if isinstance(results, Node) else results
        return [self.shrunk(x) if isinstance(x, Node) else x for x in results]


def _through_bits(e: Equation, refused: Refused, args: Sequence[Held]) -> Held:
    """JAX splits a float by masking the low half of its bits. Here the high part is all of it."""
    if refused.number and e.name == "bitcast_convert_type" and values.is_float(e.dtype):
        return refused.number
    mask = scalar(args[1]) if e.name == "and" and isinstance(args[1], Node) else None
    keeps_the_top = mask and -mask % 256**e.dtype.itemsize < 16**e.dtype.itemsize
    return Refused(refused.message, number=refused.number if keeps_the_top else None)


def _opened(program: Any) -> tuple[Any, Sequence[Any]]:
    return (program.jaxpr, program.consts) if isinstance(program, ClosedJaxpr) else (program, [])


def _is_narrow(e: Equation) -> bool:
    """Whether a result has a type that rounds or wraps sooner than any type of the graph."""
    kinds = [aval.dtype for aval in e.outputs if hasattr(aval, "dtype")]
    return any(not values.is_key(x) and x != np.bool_ and 0 < x.itemsize < 4 for x in kinds)
