"""Tests each link of a cluster."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from triskel.cluster import questions
from triskel.cluster.frames import LinkError
from triskel.cluster.text import printable
from triskel.cluster.tls import Endpoint
from triskel.errors import TriskelError


class Link(NamedTuple):
    """Whether `caller` can reach `party`. `problem` is empty if it can."""

    caller: str
    party: str
    problem: str


def survey(endpoint: Endpoint) -> list[Link]:
    """Call each worker, and have each that answers call the others."""
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda party: _ask(endpoint, party), endpoint.roster.parties))
    return [links[0] for links in found] + [link for links in found for link in links[1:]]


def _ask(endpoint: Endpoint, party: str) -> list[Link]:
    try:
        problems = questions.ask(endpoint, party, "status")
    except LinkError as error:
        return [Link(endpoint.name, party, error.reason)]
    except TriskelError as error:
        return [Link(endpoint.name, party, str(error))]
    missing = "its cluster file does not list this party"
    return [Link(endpoint.name, party, "")] + [
        Link(party, peer, printable(str(problems.get(peer, missing)), 300))
        for peer in endpoint.roster.parties
        if peer != party
    ]
