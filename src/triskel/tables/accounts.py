"""What a built request comes to, for the owner who is asked to allow it.

Which columns are read, and who learns anything, are taken from the program itself. A method only
adds what the columns are for, and what the result is called.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from triskel.cluster import plain
from triskel.cluster.account import ROLES, Account, Use
from triskel.cluster.request import File, Request
from triskel.files.names import fold
from triskel.graph import encoding
from triskel.reports.disclosure import Disclosures, disclosures
from triskel.tables.requests import Job, Method

_Roles = Mapping[tuple[File, str], Iterable[str]]


class Telling(NamedTuple):
    """What a method says of its plan. The first three are as in `Account`.

    Attributes:
        roles: The columns of its rows that have each role. None if the query's result is shown.
    """

    question: str
    result: str
    threshold: str
    roles: Mapping[str, Iterable[str]] | None = None
    besides: tuple[str, ...] = ()


def account(job: Job, method: Method) -> Account:
    told, found = method.tell(job.plan, job.request), disclosures(job.graph)
    return Account(
        hashlib.sha256(encoding.dumps(job.graph)).hexdigest(),
        found.hosts,
        tuple(job.graph.arguments),
        tuple(_uses(job.request, found, _roles(job, told))),
        told.question,
        told.result,
        told.threshold,
        (*told.besides, *_besides(found)),
        plain.to_plain(getattr(job.plan, "facts", dict)()),
    )


def people(request: Request) -> str:
    """The threshold, with what it counts."""
    persons = any(request.codebook(file).person for file in request.tables)
    return f"{request.min_count:,} {'people' if persons else 'rows'}"


def _roles(job: Job, told: Telling) -> _Roles:
    request, wanted = job.request, defaultdict(list)
    for role, names in (told.roles or {}).items():
        for name in names:
            wanted[name].append(role)
    roles: dict[tuple[File, str], set[str]] = defaultdict(set)
    if request.query:
        from triskel.sql.lineage import roles_in

        roles |= roles_in(job.session, None if told.roles is None else wanted)
    else:
        roles |= {(file, name): set(own) for file in request.tables for name, own in wanted.items()}
    if request.data and request.data.id:
        for file in request.data.files:
            roles[file, request.data.id].add("join")
    return roles


def _uses(request: Request, found: Disclosures, roles: _Roles) -> Iterator[Use]:
    given: dict[tuple[File, str], set[str]] = defaultdict(set)
    for (file, name), own in roles.items():
        given[file, fold(name)].update(own)
    read = {(file, fold(name)) for file, name in _read(found)}
    for file in request.tables:
        codebook = request.codebook(file)
        for name in (column.name for column in codebook.columns):
            if (file, fold(name)) not in read:
                continue
            own = given[file, fold(name)]
            if "group" in own:
                own.discard("partition")
            if not own:
                own = {"person" if fold(name) == fold(codebook.person or "") else "read"}
            yield Use(*file, name, tuple(role for role in ROLES if role in own))


def _read(found: Disclosures) -> Iterator[tuple[File, str]]:
    for source in found.sources:
        prepared = {source.name or "": [name for name, _ in source.prepared]}
        for key, names in (source.selected or prepared).items():
            yield from ((File(source.owner, key), name) for name in names)


def _besides(found: Disclosures) -> Iterator[str]:
    yield from ()
