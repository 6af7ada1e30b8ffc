"""Where the guards go, as a graph is lowered. `proofs` says which secrets need one.

A guard is owed from the moment that a secret may be too large, and is paid when its shares exist.
Until then it passes from op to op: along a sum of products that awaits one truncation, or toward a
`where` that may drop the value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from triskel.compiler.deferring import total_of
from triskel.compiler.proofs import SPARE, Proofs, creditors, is_checked, is_linear, is_tight
from triskel.compiler.verdict import Site, Terms, Verdict
from triskel.dtypes import Fixed
from triskel.fixedmath.formats import Untruncated, Watch
from triskel.fixedmath.order import both
from triskel.graph.node import Node, ancestors
from triskel.graph.ops import OPS, operands
from triskel.plan.steps import Script, Step
from triskel.protocols import guard
from triskel.protocols.compare import negative
from triskel.protocols.shares import Share

#: Ops whose results hold every element of their operands, and no other.
_KEEPS_ALL = ("concatenate", "stack", "reshape", "transpose")


class Guards:
    """The guards of one stage.

    Args:
        earlier: The guards of the stages before it.
        last: Whether it is the last stage, which gives the verdict.
    """

    def __init__(
        self, proofs: Proofs, terms: Terms, earlier: Sequence[Site] = (), last: bool = True
    ) -> None:
        self.proofs, self.terms, self.last = proofs, terms, last
        self.sites = list(earlier)
        self._graph = proofs.graph
        #: For each secret that is owed a guard, the nodes that would be at fault.
        self._owed: dict[Node, tuple[Node, ...]] = {}
        #: For each op with a domain, the `where`s that choose from its results, with the branch.
        self._choices = {node: self._chosen_by(node) for node in proofs.domain_checks}
        #: By the last of those `where`s, the bits that wait for its condition.
        self._waiting: dict[Node, list[tuple[Node, Share]]] = {}
        self._fed: list[Step] = []
        #: Each host's shards, if it has any.
        self.shards: Mapping[str, Sequence[str]] = {}

    def before_verdict(self) -> set[Node]:
        """All that must run for the guards to be complete. Any other reveal can wait for them."""
        checked = [*self.proofs.range_checks, *self._choices]
        checked += [choices[-1][0] for choices in self._choices.values() if choices]
        loops = {self._graph.loops[counter] for node in checked for counter in node.scope}
        early = set(ancestors([*checked, *loops]))
        return early | {x for loop in early if loop.op == "loop" for x in self._graph.users[loop]}

    def verdict(self) -> Verdict | None:
        return Verdict(self.sites, self.terms) if self.sites and self.last else None

    def give_verdict(self, script: Script, hosts: Sequence[str]) -> Step | None:
        """A barrier that only a run whose guards have passed gets beyond."""
        if not (verdict := self.verdict()):
            return None
        script.origin = self.sites[-1].blamed[-1].origin
        loops = [step for step in script.root.steps if step.op == "loop"]
        return verdict.give(script, hosts, [*self._fed, *loops], self.shards)

    def watch(self, node: Node) -> Watch:
        """What the function that works out a node needs to know of its guards."""
        risky = node in self.proofs.risky
        return Watch(SPARE if risky else 0, partial(self._fits, node, (node,)))

    def owe(self, node: Node) -> None:
        """Note a node whose rule has run. It takes over the guards that its operands still owe."""
        blamed = [x for arg in creditors(node) for x in self._owed.pop(arg, ())]
        if node in self.proofs.risky and node.op != "cast":
            blamed.append(node)
        if blamed:
            self._owed[node] = tuple(blamed)

    def pay(self, node: Node, x: Share, before: Untruncated | None = None) -> None:
        """Guard a node's shares, if it is owed a guard that its user cannot take over.

        Args:
            before: What was truncated to give them.
        """
        # A part of a sum may be larger than the whole.
        if node not in self._owed or (not before and total_of(self._graph, node)):
            return
        dtype = node.dtype
        assert is_checked(dtype)
        # A product that is scaled down must be that much smaller, or else it wrapped on the way.
        bits = max(before.bound - before.shift, 0) + 1 if before and before.spare else dtype.width
        if bits < dtype.width - 1:
            self._within(node, self._owed.pop(node), x.plus(1 << bits - 1), bits)
            return
        user = self._graph.users[node][0]
        if node in self.proofs.certain or not (is_linear(user) and self.proofs.passes_on(node)):
            self._fits(node, self._owed.pop(node), x)

    def cast(self, node: Node, x: Share) -> None:
        """Guard the operand of a cast, whose high bits the cast may throw away."""
        source, target = node.args[0].dtype, node.dtype
        frac = source.fractional_precision or 0
        if node in self.proofs.risky and isinstance(target, Fixed):
            bits = target.whole + frac + source.is_signed
            exact = is_tight(target) or not source.is_signed
            low = -(1 << bits - 1) if source.is_signed else 0
        elif self.proofs.leaves_integers(node):
            # An integer has no bits to spare, so its guard is exact.
            held = self.proofs.type(node.args[0])
            assert isinstance(held, Fixed)
            bits, exact = min(target.ring + frac, held.width), True
            low = -(1 << bits - 1) if target.is_signed else 1 - (1 << frac)
        else:
            return
        if bits < x.ring.bits:
            self._within(node, (node,), x.plus(-low), bits, exact=exact)

    def save(self, node: Node, x: Share, made: Mapping[Node, object]) -> None:
        """Saved shares have no recipient to check them, so their guard is exact.

        Of an array that is put together, such as a cache with one new row, only the pieces that
        may be too large are tested. `made` has the values of the secrets that are lowered.
        """
        if not self.proofs.saves_too_much(node):
            return
        value, dtype = node.args[-1], node.args[-1].dtype
        assert is_checked(dtype)
        waiting, seen = [(value, x)], set[Node]()
        while waiting:
            piece, share = waiting.pop()
            parts = operands(piece) if piece.op in _KEEPS_ALL else ()
            parts = [y for y in parts if self.proofs[y].size >= dtype.limit]
            found = {y: each for y in parts if isinstance(each := made.get(y), Share)}
            if parts and found.keys() == set(parts):
                waiting += [item for item in found.items() if item[0] not in seen]
                seen.update(found)
            else:
                self._fits(node, (piece,), share, exact=True)

    def undefined(self, node: Node, bit: Share) -> None:
        """Warn if a bit is set, which marks an operand that is outside the node's domain."""
        if node not in self._choices:
            return
        if choices := self._choices[node]:
            self._waiting.setdefault(choices[-1][0], []).append((node, bit))
        else:
            self._warn(node, bit)

    def choose(self, where: Node, condition: Callable[[Node], Share]) -> None:
        """Warn of the undefined results that this `where`, and those before it, have chosen."""
        for node, bit in self._waiting.pop(where, ()):
            for each, branch in self._choices[node]:
                bit = both(bit, condition(each.args[0]).plus(branch - 1))
            self._warn(node, bit)

    def _chosen_by(self, node: Node) -> list[tuple[Node, int]]:
        choices = []
        while len(users := set(self._graph.users[node])) == 1:
            (user,) = users
            if not (user.secret and OPS[user.op].elementwise and user.home is node.home):
                break
            if user.op == "where" and user.args.count(node) == 1 and user.args[0] is not node:
                choices.append((user, user.args.index(node)))
            node = user
        return choices

    def _fits(self, node: Node, blamed: tuple[Node, ...], x: Share, exact: bool = False) -> None:
        dtype = blamed[-1].dtype
        assert is_checked(dtype)
        bits, exact = dtype.width, exact or is_tight(dtype)
        self._within(node, blamed, x.plus(1 << bits - 1), bits, exact=exact)

    def _within(
        self, node: Node, blamed: tuple[Node, ...], x: Share, bits: int, *, exact: bool = False
    ) -> None:
        """Guard that 0 <= x < 2^bits."""
        kind = "error" if node in self.proofs.certain else "dropped"
        told = self.terms.error_bits if kind == "error" else self.terms.warning_bits
        if not (told and x.e.size):
            return
        size = max(self.proofs.unchecked(each).size for each in blamed)
        number = self._site(Site(blamed, kind, node.placement.hosts, size))
        for part in x.slices or [x]:
            self._record(part, guard.outside(part.masked, bits), number)
        if exact:  # What passes that guard is near enough for one more bit to tell.
            beyond = negative(x.masked, bits + 1)
            self._record(beyond, guard.is_set(beyond), number)

    def _warn(self, node: Node, bit: Share) -> None:
        if self.terms.warning_bits and bit.e.size and not bit.is_zero:
            number = self._site(Site((node,), "domain", node.placement.hosts))
            self._record(bit, guard.is_set(bit), number)

    def _site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def _record(self, x: Share, words: Sequence[Step], number: int) -> None:
        steps = guard.record(x.trio, words, number, x.c.left)
        self._fed += [step for step in steps if not step.block.depth]
