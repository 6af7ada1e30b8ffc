"""Renaming placements."""

from collections.abc import Iterable, Mapping
from typing import Any

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.graph import build
from triskel.graph.node import Graph, Node, Placement
from triskel.language.origin import here
from triskel.language.placements import PlacementExpression


def names(role_map: Any) -> dict[str, str]:
    """A role map, of names or of placements, as one of names."""
    if role_map is None:
        return {}
    if not isinstance(role_map, Mapping) or not all(
        isinstance(role, str | PlacementExpression) for pair in role_map.items() for role in pair
    ):
        raise ArgumentTypeError(f"{here()}: A role map is a dict from names to names.")
    return {name_of(old): name_of(new) for old, new in role_map.items()}


def name_of(role: str | PlacementExpression) -> str:
    return role.name if isinstance(role, PlacementExpression) else role


def check_distinct(hosts: Iterable[str], roles: Mapping[str, str]) -> None:
    """Refuse a map that would show one host what the program keeps on two."""
    seen: dict[str, str] = {}
    for host in hosts:
        new = roles.get(host, host)
        if seen.setdefault(new, host) != host:
            raise ArgumentError(
                f"{here()}: The role map makes one host, {new!r}, of {seen[new]!r} and {host!r}. "
                "Give each role a host of its own."
            )


def renamed(placement: Placement, roles: Mapping[str, str]) -> Placement:
    kind, name, hosts = placement
    return Placement(kind, roles.get(name, name), tuple(roles.get(host, host) for host in hosts))


def rename(graph: Graph, roles: Mapping[str, str]) -> Graph:
    """The graph with all its placements renamed at once, so that two may swap."""
    if not roles:
        return graph
    check_distinct(graph.hosts, roles)

    def rule(node: Node, args: list[Node]) -> Node:
        return build.make(node.op, args, renamed(node.placement, roles), node.origin, **node.attrs)

    return build.rewrite(graph, rule)
