"""How large an activation's results are, found by trying it on the normal distribution."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from scipy.special import ndtri

from triskel.scaling import _jaxprs as jaxprs

_POINTS = 4096
# A converted model is planned again on each call outside `jit`.
_found: dict[Any, float | None] = {}


def size_on_normals(steps: Sequence[core.JaxprEqn], source: core.Var) -> float | None:
    """The root mean square of the last step's result, when `source` is standard normal.

    It is None unless the steps are one function of each element, and not a mere factor.
    """
    aval: Any = source.aval
    count = min(aval.size, _POINTS)
    if not count or not steps or getattr(steps[-1].outvars[0].aval, "shape", None) != aval.shape:
        return None
    made = {source, *(var for eqn in steps for var in eqn.outvars)}
    if any(isinstance(x, core.Var) and x not in made for eqn in steps for x in eqn.invars):
        return None

    wiring = {var: i for i, var in enumerate([source, *(y for x in steps for y in x.outvars)])}
    key = (
        aval,
        tuple(
            (
                x.primitive,
                str(x.params),
                *(wiring[y] if isinstance(y, core.Var) else str(y.val) for y in x.invars),
            )
            for x in steps
        ),
    )
    if key not in _found:
        _found[key] = _measure(steps, source, count)
    return _found[key]


def _measure(steps: Sequence[core.JaxprEqn], source: core.Var, count: int) -> float | None:
    aval: Any = source.aval

    def function(points: Any) -> Any:
        values = {source: jax.numpy.resize(points, aval.shape).astype(aval.dtype)}
        for eqn in steps:
            operands = [values[x] if isinstance(x, core.Var) else x.val for x in eqn.invars]
            values.update(zip(eqn.outvars, jaxprs.bind(eqn, operands), strict=True))
        return values[steps[-1].outvars[0]].ravel()[:count]

    quantiles = ndtri((np.arange(_POINTS) + 0.5) / _POINTS).astype(np.float32)
    points = np.resize(quantiles, (-(-_POINTS // count), count))
    # Tried in two arrangements: a function that mixes elements gives other results in the second.
    order = np.random.default_rng(0).permutation(points.size)
    both = np.concatenate([points, points.ravel()[order].reshape(points.shape)])
    with jax.ensure_compile_time_eval():
        found = np.asarray(jax.lax.map(function, both), np.float64).reshape(2, -1)
    inputs, outputs = quantiles, found[0, :_POINTS]
    size = float(np.sqrt(np.mean(outputs**2)))
    linear = abs(np.mean(inputs * outputs)) > (1 - 1e-3) * size
    if linear or not 0 < size < np.inf or not np.allclose(found[0][order], found[1], atol=1e-6):
        return None
    return size
