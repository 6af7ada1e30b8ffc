"""Nests of tuples, lists and dicts."""

from collections.abc import Iterable, Iterator
from typing import Any


def leaves(tree: Any) -> list[Any]:
    """What the nest holds. A dict goes in the order of its keys' names, and None holds nothing."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree, key=repr)]
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def refill(tree: Any, values: Iterable[Any]) -> Any:
    """The same nest with other leaves."""
    return _refill(tree, iter(values))


def _refill(tree: Any, values: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        filled = {key: _refill(tree[key], values) for key in sorted(tree, key=repr)}
        return {key: filled[key] for key in tree}
    if isinstance(tree, tuple | list):
        branches = [_refill(branch, values) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)
    return None if tree is None else next(values)


def outline(tree: Any) -> str:
    """The nest's form, with * for a leaf. Lists and tuples look alike."""
    if isinstance(tree, dict):
        items = (f"{key!r}: {outline(tree[key])}" for key in sorted(tree, key=repr))
        return "{" + ", ".join(items) + "}"
    if isinstance(tree, tuple | list):
        return "(" + ", ".join(map(outline, tree)) + ")"
    return "None" if tree is None else "*"
