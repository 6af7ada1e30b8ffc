"""What an elimination costs, and how many products a jaxpr holds."""

import math
from dataclasses import dataclass

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from triskel.errors import ArgumentTypeError


@dataclass(frozen=True, slots=True)
class Counts:
    """The work of one elimination order, which a search's cost function turns into a number.

    Evaluating the function and its local partial derivatives is the same in every order, and is
    left out. A value is *secret* if it depends on the function's arguments.

    Attributes:
        num_muls: Products of edges by the published rule, in which ±1 and constants count too.
        num_adds: Additions of edges, and those within matrix products.
        num_secret_muls: Products of two secret values.
        num_truncations: Fixed-point roundings. There is one for each product of a secret with a
            secret or with a non-integer constant, but only one for a sum of such products.
    """

    num_muls: int = 0
    num_adds: int = 0
    num_secret_muls: int = 0
    num_truncations: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.num_muls + other.num_muls,
            self.num_adds + other.num_adds,
            self.num_secret_muls + other.num_secret_muls,
            self.num_truncations + other.num_truncations,
        )


def multiplications(counts: Counts) -> int:
    """The published cost, and the search's default: every product of two edges."""
    return counts.num_muls


def secret_products(counts: Counts) -> int:
    """The cost on secret shares: products that send messages, a sum of them counting as one."""
    return counts.num_truncations


def count_muls(eqn: JaxprEqn) -> int:
    """Count the scalar multiplications and divisions of one jaxpr equation.

    A literal factor or divisor of ±1 is free. Nested bodies count: a `scan` once a step, a `cond`
    by its dearest branch, and a `while_loop`, whose length is unknown, once.
    """
    if not isinstance(eqn, JaxprEqn):
        raise ArgumentTypeError(
            f"eqn must be an item of a jaxpr's `eqns`, not {type(eqn).__name__}."
        )
    name, params = eqn.primitive.name, eqn.params
    bodies = [count_muls_jaxpr(body) for body in jaxprs_in_params(params)]
    if bodies and not name.startswith("scatter"):
        return max(bodies) if name == "cond" else sum(bodies) * params.get("length", 1)

    shapes = [getattr(var.aval, "shape", ()) for var in eqn.invars]
    size = math.prod(getattr(eqn.outvars[0].aval, "shape", ())) if eqn.outvars else 0
    match name:
        case "mul":
            return 0 if any(map(_is_unit, eqn.invars)) else size
        case "div":
            return 0 if _is_unit(eqn.invars[1]) else size
        case "square" | "pow":
            return size
        case "integer_pow" if params["y"]:
            # Square and multiply, then one division for a negative power.
            power = abs(params["y"])
            return size * (power.bit_length() + power.bit_count() - 2 + (params["y"] < 0))
        case "reduce_prod":
            return max(math.prod(shapes[0]) - size, 0)
        case "cumprod" if size:
            return size - size // shapes[0][params["axis"]]
        case "scatter-mul" | "scatter_mul":
            return math.prod(shapes[2])
        case "dot_general":
            (contracted, _), _ = params["dimension_numbers"]
            return size * math.prod(shapes[0][axis] for axis in contracted)
        case "conv_general_dilated":
            _, *window = params["dimension_numbers"].rhs_spec
            return size * math.prod(shapes[1][axis] for axis in window)
    return 0


def count_muls_jaxpr(jaxpr: Jaxpr | ClosedJaxpr) -> int:
    """Sum `count_muls` over the equations of a jaxpr, such as `jax.make_jaxpr(fun)(*args)`."""
    if not isinstance(jaxpr, Jaxpr | ClosedJaxpr):
        raise ArgumentTypeError(
            f"jaxpr must be a Jaxpr or a ClosedJaxpr, not {type(jaxpr).__name__}."
        )
    return sum(map(count_muls, jaxpr.eqns))


def _is_unit(atom: object) -> bool:
    return isinstance(atom, Literal) and bool(np.isin(np.asarray(atom.val), (1, -1)).all())
