"""The bytes and rounds of a program, counted from its schedule without running it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from triskel.compiler.stages import Stage, unknown_shapes
from triskel.errors import UnknownShapeError
from triskel.graph.node import Graph, Origin
from triskel.plan.schedule import Link, Schedule
from triskel.plan.steps import Message, Repeat

_Cost = TypeVar("_Cost")


class Cost(NamedTuple):
    """Payload by (sender, receiver), the longest chain of messages, and both by source line."""

    links: dict[Link, int]
    rounds: int
    lines: dict[Origin, tuple[int, int]]
    #: The part of those lines' cost that falls to each node of a model.
    nodes: dict[Origin, tuple[int, int]]


class LineCost(NamedTuple):
    """What one source line sends in one execution of a block."""

    links: Counter[Link]
    rounds: int


def predict(graph: Graph) -> Cost:
    """What a prepared graph will send. A loop with no count is taken to run once.

    Raises:
        UnknownShapeError: The cost depends on a shape that is known only at run time.
    """
    return cost_of(planned(graph), graph.hosts)


def planned(graph: Graph) -> Schedule:
    """The one plan of a prepared graph whose shapes are all known."""
    for node in unknown_shapes(graph):
        raise UnknownShapeError(
            f"{node.origin}: The cost depends on a shape that is known only at run time. "
            "Give `shape=` to the `Argument` or `load` that it comes from."
        )
    return Stage(graph, watched=False).plan


def cost_of(plan: Schedule, hosts: Sequence[str]) -> Cost:
    executions = {plan: 1}
    for outer in plan.walk():
        for loop, body in outer.bodies.items():
            executions[body] = executions[outer] * _turns(loop.detail_as(Repeat).turns)
    links: Counter[Link] = Counter()
    lines: dict[Origin, tuple[int, int]] = {}
    for block, times in executions.items():
        for origin, line in by_line(block).items():
            if not origin.node:
                links.update({link: size * times for link, size in line.links.items()})
            size, rounds = lines.get(origin, (0, 0))
            lines[origin] = size + times * line.links.total(), rounds + times * line.rounds
    index = {host: i for i, host in enumerate(hosts)}
    depth = int(_chains(plan, index).max(initial=0))
    return Cost(dict(+links), depth, *apart({at: x for at, x in lines.items() if x[0]}))


def apart(costs: Mapping[Origin, _Cost]) -> tuple[dict[Origin, _Cost], dict[Origin, _Cost]]:
    """In order, the costs of whole lines and those of models' nodes."""
    ordered = sorted(costs.items(), key=lambda item: item[0])
    return {at: x for at, x in ordered if not at.node}, {at: x for at, x in ordered if at.node}


def by_op(nodes: Mapping[Origin, tuple[int, int]]) -> dict[tuple[Origin, str], tuple[int, int]]:
    """For each line and each op of its model, how many nodes send, and their bytes; most first."""
    sizes: dict[tuple[Origin, str], list[int]] = defaultdict(list)
    for origin, (size, _) in nodes.items():
        assert origin.node
        sizes[origin.outer, origin.node.op].append(size)
    totals = {key: (len(each), sum(each)) for key, each in sizes.items()}
    return dict(sorted(totals.items(), key=lambda item: -item[1][1]))


def by_line(block: Schedule) -> dict[Any, LineCost]:
    """A line's rounds leave out those in which only the dealer's messages travel ahead.

    A line that calls a model is listed whole, and then each of the model's nodes is too.
    """
    links: dict[Any, Counter[Link]] = defaultdict(Counter)
    busy: dict[Any, set[int]] = defaultdict(set)
    for number, at in enumerate(block.rounds):
        for link, sends in at.frames.items():
            for send in sends:
                if send.payload:
                    for origin in _with_its_line(send.origin):
                        links[origin][link] += send.payload
                        if not send.detail_as(Message).lazy:
                            busy[origin].add(number)
    return {origin: LineCost(sent, len(busy[origin]) or 1) for origin, sent in links.items()}


def _with_its_line(origin: Any) -> tuple[Any, ...]:
    return (origin.outer, origin) if isinstance(origin, Origin) and origin.node else (origin,)


def _turns(turns: int | None) -> int:
    return 1 if turns is None else turns


def _chains(block: Schedule, index: Mapping[str, int]) -> np.ndarray:
    """Entry (i, j) is the longest chain of frames from host i at the start to host j at the end."""

    def then(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first[:, :, None] + second[None]).max(axis=1, initial=-np.inf)

    chains = np.where(np.eye(len(index)), 0.0, -np.inf)
    for at in block.rounds:
        before = chains.copy()
        for (sender, receiver), sends in at.frames.items():
            if any(send.payload for send in sends):
                column = chains[:, index[receiver]]
                np.maximum(column, before[:, index[sender]] + 1, out=column)
        for loop in (pause for pause in at.pauses if pause.op == "loop"):
            body, turns = _chains(block.bodies[loop], index), _turns(loop.detail_as(Repeat).turns)
            while turns:
                chains = then(chains, body) if turns & 1 else chains
                body, turns = then(body, body), turns >> 1
    return chains
