"""Questions about a flat jaxpr: what depends on what, and where known functions are."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from triskel.scaling import _jaxprs as jaxprs

# Primitives that only rearrange, repeat or convert their first operand.
_VIEWS = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze", "transpose"}


def shaped(atom: Any) -> jax.core.ShapedArray:
    """The shape and dtype of a variable or literal that is an array."""
    return atom.aval


class Dataflow:
    """An index of a jaxpr. Equations are known by their positions."""

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self.eqns = jaxpr.eqns
        self.outputs = jaxpr.outvars
        self._maker: dict[core.Var, int] = {}
        self._users: dict[core.Var, set[int]] = {}
        self._before: list[frozenset[int]] = []
        for i, eqn in enumerate(jaxpr.eqns):
            self._before.append(frozenset([i]).union(*map(self.history, eqn.invars)))
            self._maker.update(dict.fromkeys(eqn.outvars, i))
            self._note_use(eqn.invars, i)
        self._note_use(jaxpr.outvars, len(jaxpr.eqns))

    def _note_use(self, atoms: Iterable[Any], user: int) -> None:
        for atom in atoms:
            if isinstance(atom, core.Var):
                self._users.setdefault(atom, set()).add(user)

    def maker(self, atom: Any) -> int | None:
        """The equation that made `atom`; None for an input or a literal."""
        return self._maker.get(atom) if isinstance(atom, core.Var) else None

    def made_by(self, atom: Any, *names: str) -> core.JaxprEqn | None:
        """The equation that made `atom`, if it is one of these primitives."""
        i = self.maker(atom)
        return self.eqns[i] if i is not None and self.eqns[i].primitive.name in names else None

    def history(self, atom: Any) -> frozenset[int]:
        """All the equations that `atom` depends on."""
        i = self.maker(atom)
        return frozenset() if i is None else self._before[i]

    def after(self, atom: Any, among: Iterable[int]) -> set[int]:
        """Those of the equations `among` that depend on `atom`."""
        users = self._users.get(atom, set()) if isinstance(atom, core.Var) else set()
        return {i for i in among if not users.isdisjoint(self._before[i])}

    def escapes(self, eqns: Iterable[int], allowed: Iterable[int]) -> bool:
        """Whether a result of `eqns` is an output, or is used by an equation not `allowed`."""
        inside = set(allowed)
        return any(self._users.get(v, set()) - inside for i in eqns for v in self.eqns[i].outvars)

    def origin(self, atom: Any, also: Iterable[str] = ()) -> Any:
        """What `atom` is a view of, looking through the primitives `also` as well."""
        while (eqn := self.made_by(atom, *_VIEWS, *also)) is not None:
            atom = eqn.invars[0]
        return atom

    def match(self, atom: Any, function: Callable[[jax.Array], jax.Array]) -> set[int]:
        """The equations that make `atom` as `function` of an array of its shape; empty if none."""
        pattern = _pattern(function, atom.aval.shape, atom.aval.dtype)
        makers = {eqn.outvars[0]: eqn for eqn in pattern.eqns}
        seen: dict[core.Var, Any] = {}

        def same(ours: Any, theirs: Any) -> bool:
            if isinstance(theirs, core.Literal):
                return isinstance(ours, core.Literal) and np.array_equal(ours.val, theirs.val)
            if theirs in seen or theirs not in makers:
                return seen.setdefault(theirs, ours) is ours
            seen[theirs], wanted = ours, makers[theirs]
            eqn = self.made_by(ours, wanted.primitive.name)
            if eqn is None or eqn.params != wanted.params:
                return False
            return all(map(same, eqn.invars, wanted.invars))

        if not same(atom, pattern.outvars[0]):
            return set()
        return {self._maker[ours] for theirs, ours in seen.items() if theirs in makers}


@functools.lru_cache(maxsize=256)
def _pattern(function: Callable[..., Any], shape: tuple[int, ...], dtype: Any) -> core.Jaxpr:
    return jaxprs.flatten(jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, dtype))).jaxpr
