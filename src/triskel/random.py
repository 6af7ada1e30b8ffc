"""Random numbers that no one party knows, for `tk` ops and for JAX code.

There is no key and no seed: each call is fresh, on each turn of a loop, in each lane of `vmap` and
in each run. The numbers are fixed-point approximations, and carry no formal guarantee of privacy.
"""

import importlib
from typing import Any

from triskel import dtypes
from triskel.dtypes import DType
from triskel.errors import ArgumentTypeError
from triskel.language import draws
from triskel.language.calls import entry_point
from triskel.language.emit import Site, Where
from triskel.language.expression import Expression
from triskel.language.origin import here
from triskel.language.placements import is_placed
from triskel.language.types import as_shape
from triskel.language.values import saves

__all__ = ["laplace", "normal", "uniform"]


@entry_point
def uniform(shape: Any = (), *, dtype: DType | None = None, placement: Where = None) -> Any:
    """Numbers from 0 up to, but not including, 1.

    Args:
        shape: A whole number, or a tuple of them.
        dtype: By default `fixed(13, 18)` on shares, and `float64` on a host. In JAX code it is
            always the type that stands for JAX's floats.
        placement: Where they lie, if not on the current placement. A host knows its own.
    """
    return _draw("uniform", shape, dtype, placement)


@entry_point
def normal(shape: Any = (), *, dtype: DType | None = None, placement: Where = None) -> Any:
    """Normal numbers with mean 0 and deviation 1. The arguments are those of `uniform`."""
    return _draw("normal", shape, dtype, placement)


@entry_point
def laplace(shape: Any = (), *, dtype: DType | None = None, placement: Where = None) -> Any:
    """Numbers with the density exp(-|x|) / 2. The arguments are those of `uniform`."""
    return _draw("laplace", shape, dtype, placement)


def _draw(distribution: str, shape: Any, dtype: DType | None, placement: Where) -> Any:
    lengths = as_shape(shape)
    if lengths is None or not isinstance(dtype, DType | None):
        raise ArgumentTypeError(
            f"{here()}: Write `{distribution}((100, 3))`, perhaps with `dtype=fixed(13, 18)`."
        )
    if draws.in_jax.get() or not (placement or is_placed() or saves.get() is not None):
        if dtype or placement:
            raise ArgumentTypeError(
                f"{here()}: In JAX code, leave out `dtype` and `placement`. `from_jax` takes them."
            )
        return importlib.import_module("triskel.importers.jaxpr.draws").bind(distribution, lengths)
    site = Site.of(placement)
    dtype = dtype or (dtypes.float64 if site.placement.kind == "host" else draws.DEFAULT)
    return Expression(draws.draw(site, distribution, lengths, dtype))
