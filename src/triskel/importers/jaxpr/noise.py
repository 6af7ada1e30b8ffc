"""Notices random numbers that are meant to hide a private value, but that every party knows.

Noise is told from other draws by its use: it meets private values only by being added to them. A
dropout mask multiplies, and a random weight goes into a product too.
"""

import warnings
from collections.abc import Sequence

from triskel.graph.node import Node, Origin
from triskel.importers.jaxpr.values import Held

_SOURCES = ("random_bits", "threefry2x32")
_SUMS = ("add", "add_any", "sub")
_WARNING = (
    "Numbers from `jax.random` are added to a private value here. Every party knows their key and "
    "can take them off again, so they hide nothing. For noise that nobody knows, use "
    "`tk.random.normal(shape)`."
)


class PublicNoise:
    """Follows each public draw through the equations that are translated."""

    def __init__(self) -> None:
        #: For a public node, the numbers of the draws that it is made of.
        self._draws: dict[Node, frozenset[int]] = {}
        self._count = 0
        self._added: dict[int, Origin] = {}
        self._used: set[int] = set()

    def see(self, name: str, args: Sequence[Held], results: Sequence[Held], where: Origin) -> None:
        if not (self._count or name in _SOURCES):
            return
        operands, made = ([x for x in side if isinstance(x, Node)] for side in (args, results))
        draws = frozenset[int]().union(*map(self._within, operands))
        if all(x.public for x in made):
            if name in _SOURCES:
                self._count += 1
                draws = frozenset([self._count])
            # Equal constants are one node, so a drawn 0 or 1 must not stand for all of them.
            self._draws.update((x, draws) for x in made if draws and not _is_common(x))
        elif name in _SUMS:
            self._added = dict.fromkeys(draws, where) | self._added
        elif name not in ("scan", "while"):
            self._used |= draws

    def warn(self) -> None:
        for where in {where for draw, where in self._added.items() if draw not in self._used}:
            warnings.warn_explicit(_WARNING, UserWarning, *where.outer)

    def _within(self, node: Node) -> frozenset[int]:
        """A loop takes rows and a result broadcasts, outside any equation."""
        while node.public and node not in self._draws and node.args and node.op != "shape":
            node = node.args[-1 if node.op == "carry" else 0]
        return self._draws.get(node, frozenset())


def _is_common(node: Node) -> bool:
    return node.value is not None and node.size == 1 and node.value.item() in (0, 1)
