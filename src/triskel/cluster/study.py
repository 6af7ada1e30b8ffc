"""A study: an owner's standing approval, and the TOML file in which the owner writes it."""

from __future__ import annotations

import hashlib
import posixpath
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import date
from typing import Any, NoReturn

from triskel.cluster.config import Roster
from triskel.errors import ArgumentError
from triskel.files.codebook_syntax import toml_key, toml_value
from triskel.files.names import fold, listed, nearest

VERSION = 1
MAX_BYTES = 1 << 20
#: The commands that a study can cover, each with the options that its rules have been checked for.
METHODS = {
    "describe": ("by", "full", "quantiles", "tests", "max_rows"),
    "query": ("max_rows",),
    "fit": (
        *("formula", "family", "offset", "weights", "strata", "robust", "cluster_by", "l2"),
        *("missing", "iterations"),
    ),
    "survival": ("duration", "event", "by", "times"),
}
#: Those that can spend a privacy budget.
NOISY = ("describe", "query")
_LONGEST_TITLE = 200
_MISTAKES_SHOWN = 20


@dataclass(frozen=True)
class Study:
    """What may be asked of one party without its review.

    Attributes:
        clients: Who may ask.
        owners: Whose tables a request may read.
        players: Who may hold shares.
        recipients: Who may learn results.
        min_count: The fewest people that a figure may rest on.
        until: The last day, in UTC, on which a run may start. By default, there is none.
        epsilon: The total privacy budget, if every answer is to be noisy.
        tables: For each of this party's files, the columns that may be used.
    """

    title: str
    _: KW_ONLY
    clients: tuple[str, ...]
    owners: tuple[str, ...]
    players: tuple[str, ...]
    recipients: tuple[str, ...]
    methods: tuple[str, ...]
    min_count: int = 10
    until: date | None = None
    epsilon: float | None = None
    tables: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        """It follows from the title alone, so a revised study takes the place of the earlier."""
        return hashlib.sha256(f"triskel study {fold(self.title)}".encode()).hexdigest()[:32]


_KEYS = ("version", *(each.name for each in fields(Study)))
#: The keys that every study has, each with an example.
_REQUIRED = {
    "version": VERSION,
    "title": "Kidney function and survival",
    "clients": ["analyst"],
    "owners": ["clinic", "lab"],
    "players": ["clinic", "lab", "helper"],
    "recipients": ["clinic"],
    "methods": ["describe", "fit"],
}


class _MistakeError(Exception):
    """What is wrong with one value, and the remedy."""


def parse(data: bytes, label: str, roster: Roster | None = None) -> Study:
    """Check a study's file, and with a `roster` its names too. One error lists all the mistakes."""
    try:
        text = data.decode("utf-8-sig")
        plain = tomllib.loads(text)
    except UnicodeDecodeError:
        raise ArgumentError(f"{label} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ArgumentError(
            f"{label} is not valid TOML: {error}. Write each key once, with text in straight "
            'double quotes and dates in none, as in clients = ["analyst"] and until = 2027-12-31.'
        ) from None
    if type(version := plain.get("version")) is int and version > VERSION:
        raise ArgumentError(
            f"{label} is of version {version}, from a newer release of Triskel, and this one "
            f"reads version {VERSION}. Upgrade Triskel."
        )
    parties, clients = (roster.parties, roster.clients) if roster else (None, None)
    checks: dict[str, Callable[[Any], Any]] = {
        "version": lambda value: _whole(value, VERSION, VERSION),
        "title": _title,
        "clients": lambda value: _names(value, clients, "client in the cluster file"),
        "owners": lambda value: _names(value, parties, "party in the cluster file"),
        "players": lambda value: _names(value, parties, "party in the cluster file", fewest=3),
        "recipients": lambda value: _names(value, parties, "party in the cluster file"),
        "methods": lambda value: _names(value, METHODS, "method that a study can cover"),
        "min_count": lambda value: _whole(value, 0, 2**30),
        "until": _day,
        "epsilon": _epsilon,
        "tables": _section,
    }
    found: dict[str, Any] = {}
    mistakes: list[str] = []

    def note(key: str, mistake: object, *, below: str = "") -> None:
        if len(mistakes) < _MISTAKES_SHOWN:
            mistakes.append(f"{label}{line_of(text, below, key)}: {toml_key(key[:80])} {mistake}")

    for key, value in plain.items():
        try:
            found[key] = checks[key](value) if key in checks else _unknown(key)
        except _MistakeError as mistake:
            note(key, mistake)
    tables: dict[str, tuple[str, ...]] = {}
    for key, value in found.pop("tables", {}).items():
        try:
            path = _path(key, value, tables)
            tables[path] = _columns(value)
        except _MistakeError as mistake:
            note(key, mistake, below="tables")
    for key, example in _REQUIRED.items():
        if key not in plain and not mistakes:
            note(key, f"is missing. Add it above [tables], as in {key} = {toml_value(example)}.")
    if mistakes:
        raise ArgumentError("\n".join(mistakes))
    del found["version"]
    return Study(**found, tables=tables)


def line_of(text: str, *keys: str) -> str:
    """Where the last key is written, below the others. `tomllib` keeps no positions."""
    start = 0
    for name in filter(None, keys):
        spelled = rf"^[ \t\[]*[\"']?{re.escape(name)}[\"']?[ \t]*[=.\]]"
        if match := re.compile(spelled, re.MULTILINE).search(text, start):
            start = match.start() + 1
    return f", line {text.count(chr(10), 0, start - 1) + 1}" if start else ""


def _unknown(key: str) -> NoReturn:
    if "." in key:
        raise _MistakeError("is not a key of a study. If it is a file, move it below [tables].")
    remedy = nearest(key, _KEYS) or f" Delete it, or use one of {', '.join(_KEYS)}."
    raise _MistakeError(f"is not a key of a study.{remedy}")


def _whole(value: Any, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high:
        wanted = low if low == high else "a whole number of people, such as 10"
        raise _MistakeError(f"must be {wanted}, with no quotes.")
    return value


def _title(value: Any) -> str:
    title = " ".join(value.split()) if isinstance(value, str) else ""
    if not 0 < len(title) <= _LONGEST_TITLE:
        raise _MistakeError(f"must be up to {_LONGEST_TITLE} letters, in double quotes.")
    return title


def _names(
    value: Any, known: Collection[str] | None, what: str, fewest: int = 1
) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(x, str) for x in value):
        raise _MistakeError('must be a list of names, each in double quotes, as in ["a", "b"].')
    for name in value:
        if known is not None and name not in known:
            remedy = nearest(name, known) or f" Choose from {listed(known)}."
            raise _MistakeError(f"has {name[:80]!r}, which is no {what}.{remedy}")
    if len(set(value)) < fewest:
        raise _MistakeError(f"lets nothing run. List at least {fewest}, each a {what}.")
    return tuple(dict.fromkeys(value))


def _day(value: Any) -> date:
    if type(value) is not date:
        raise _MistakeError("must be a day, year first and with no quotes, as in 2027-12-31.")
    return value


def _epsilon(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value <= 10**9:
        raise _MistakeError("must be a number over 0, such as 3.0. For no budget, delete it.")
    return float(value)


def _section(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _MistakeError('is a section. Write [tables], and below it "visits.csv" = ["age"].')
    return value


def _path(key: str, value: Any, earlier: Collection[str]) -> str:
    if key in _KEYS:
        raise _MistakeError("belongs to the whole study. Move it above [tables].")
    if isinstance(value, dict):
        raise _MistakeError('is cut at a dot. Put the name in double quotes, as in "visits.csv".')
    path = posixpath.normpath(key)
    if posixpath.isabs(path) or ".." in key.split("/") or path == "." or not key.isprintable():
        raise _MistakeError("is not inside the data folder. Write its path from that folder.")
    if path in earlier:
        raise _MistakeError(f"is {path!r} again. List all its columns in one place.")
    return path


def _columns(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(x, str) and fold(x) for x in value):
        raise _MistakeError('must list the columns that may be used, as in ["mrn", "age"].')
    return tuple(dict.fromkeys(value))
