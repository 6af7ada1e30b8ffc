"""Saving a tree of secrets under one key, and loading it again."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from triskel import dtypes
from triskel.dtypes import DType
from triskel.errors import TraceError
from triskel.graph.node import Node, Shape
from triskel.language import types
from triskel.language.emit import Site
from triskel.language.expression import Expression


class Saves(tuple[Expression, ...]):
    """What `save` gives for a tree. A computation returns it whole."""


def mapped(tree: Any, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """The tree with `change(path, leaf)` for each array or number. A path reads `['a'][0]`."""
    if isinstance(tree, dict):
        return {key: mapped(x, change, f"{path}[{key!r}]") for key, x in tree.items()}
    if isinstance(tree, tuple | list):
        branches = [mapped(x, change, f"{path}[{i}]") for i, x in enumerate(tree)]
        return getattr(tree, "_make", type(tree))(branches)
    if _is_array(tree) or isinstance(tree, int | float):
        return change(path, tree)
    # Only a process that has imported JAX can have its pytrees. Their numbers are settings.
    if jax := sys.modules.get("jax"):
        return jax.tree_util.tree_map_with_path(
            lambda keys, x: change(path + jax.tree_util.keystr(keys), x) if _is_array(x) else x,
            tree,
        )
    return tree


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, Expression) or (hasattr(leaf, "dtype") and hasattr(leaf, "shape"))


def named(tree: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    mapped(tree, found.setdefault)
    return found


def is_tree(site: Site, value: Any) -> bool:
    """Whether it is saved as many arrays. A list that stacks is one array, as for any other op."""
    if not (parts := named(value)) or "" in parts:
        return False
    try:
        site.lift(value)
    except TraceError:
        return True
    return False


def loaded(
    site: Site, like: Any, real: DType | None, load: Callable[[str, DType, Shape | None], Node]
) -> Any:
    """A tree like the given one, whose leaves come from `load(part, dtype, shape)`."""

    def one(path: str, leaf: Any) -> Expression:
        if isinstance(leaf, Expression):
            dtype, shape = leaf.dtype, leaf._node.shape
        else:
            leaf = leaf if _is_array(leaf) else np.asarray(leaf)
            dtype, shape = _type_of(leaf.dtype), types.as_shape(leaf.shape)
        if dtype.is_float and real is None:
            raise site.refuse("`like` has floats. Give `dtype=`, the type that they were saved in.")
        return Expression(load(path, real if real and dtype.is_float else dtype, shape))

    tree = mapped(like, one)
    if not named(tree):
        raise site.refuse("`like` holds no arrays. Give it the tree that was saved, or its shapes.")
    if isinstance(tree, Expression) or is_tree(site, tree):
        return tree
    stacked = site.lift(tree)
    return _unstacked(site, tree, load("", stacked.dtype, stacked.shape))


def _type_of(dtype: Any) -> DType:
    """JAX's narrow floats, such as bfloat16, are floats like any other."""
    narrow = not isinstance(dtype, DType) and "float" in str(dtype)
    return dtypes.float64 if narrow else types.as_dtype(dtype)


def _unstacked(site: Site, tree: Any, array: Node) -> Any:
    if isinstance(tree, Expression):
        return Expression(site.cast(array, tree.dtype))
    rows = [_unstacked(site, x, site.emit("index", array, key=(i,))) for i, x in enumerate(tree)]
    return getattr(tree, "_make", type(tree))(rows)
