"""The studies that an operator has installed.

    studies/ID            a line of JSON, and then the study's file as its owner wrote it
    studies/wrote-HASH    empty; a study's run has written the file whose path has this SHA-256

The worker reads them for each request, so a change holds from the next one on.
"""

from __future__ import annotations

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from triskel.cluster.disk import read_file, remove_file, replace_file
from triskel.cluster.records import Records, now
from triskel.cluster.study import MAX_BYTES, Study, parse
from triskel.cluster.text import printable
from triskel.errors import ArgumentError
from triskel.files.names import fold

VERSION = 1
FOLDER = "studies"
_MAX_HEADING = 1024
#: The fewest digits by which an id is known.
_SHORTEST = 8


class Installed(NamedTuple):
    """A study on file. It is None if the file cannot be read, and then approves nothing."""

    id: str
    time: str
    study: Study | None


class Studies:
    """The studies in a party's state folder. Reading them takes no lock."""

    def __init__(self, records: Records) -> None:
        self._records, self._folder = records, records.folder / FOLDER

    def entries(self) -> list[Installed]:
        """All of them, oldest first."""
        found = filter(None, map(_installed, self._folder.glob("[0-9a-f]" * 32)))
        return sorted(found, key=lambda entry: (entry.time, entry.id))

    def readable(self) -> list[Study]:
        return [entry.study for entry in self.entries() if entry.study]

    def find(self, name: str) -> Installed | None:
        """The study with this title, or whose id starts so."""
        for entry in self.entries():
            titled = entry.study is not None and fold(entry.study.title) == fold(name)
            if titled or (len(name) >= _SHORTEST and entry.id.startswith(name.lower())):
                return entry
        return None

    def install(self, data: bytes) -> bool:
        """Put a study's file in force. Gives whether it took the place of one with its title."""
        study = parse(data, "The study")
        path, heading = self._folder / study.id, {"version": VERSION, "time": now()}
        with self._records.locked():
            revised = path.exists()
            rules = {key: x for key, x in asdict(study).items() if key != "title"}
            until = study.until and str(study.until)
            self._record("study installed", study.id, study, **rules | {"until": until})
            replace_file(path, json.dumps(heading).encode() + b"\n" + data)
        return revised

    def revoke(self, entry: Installed) -> None:
        with self._records.locked():
            remove_file(self._folder / entry.id)
            self._record("study revoked", entry.id, entry.study)

    def _record(self, event: str, name: str, study: Study | None, **more: object) -> None:
        self._records.record(event, id=name, study=study and study.title, uid=os.getuid(), **more)


def _installed(path: Path) -> Installed | None:
    try:
        line, _, data = read_file(path, "study", MAX_BYTES + _MAX_HEADING).partition(b"\n")
        heading, study = json.loads(line), parse(data, path.name)
        if heading["version"] == VERSION and study.id == path.name:
            return Installed(path.name, printable(heading["time"], 80), study)
    except (ArgumentError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    return Installed(path.name, "", None) if path.exists() else None
