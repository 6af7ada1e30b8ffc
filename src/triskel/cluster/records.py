"""A worker's state folder, with the audit log and the reports of failures that lie in it.

The worker and `triskel approve` share the folder. Whoever can write to it can approve any program,
and the reports may quote private data, so it must belong to the worker's user alone.
"""

import fcntl
import json
import logging
import os
import stat
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from triskel.cluster.disk import append_file, replace_file
from triskel.cluster.failures import kind_of
from triskel.cluster.text import printable
from triskel.errors import PeerError, RunError, TriskelError
from triskel.paths import sync_folder

log = logging.getLogger("triskel.worker")

#: `audit` reads the log, and says how the versions differ.
AUDIT_VERSION = 2
#: Reports of failures that are kept. A new one takes the place of the oldest.
MAX_FAILURES = 100


class Records:
    """The state folder of the party `name`, which has a folder for each of `parts`."""

    def __init__(self, name: str, folder: Path, parts: tuple[str, ...]) -> None:
        self.name, self.folder = name, folder
        self._folders = [folder, *(folder / part for part in (*parts, "failures"))]
        with self.writing():
            for path in self._folders:
                if not path.is_dir():
                    path.mkdir(0o700, parents=True, exist_ok=True)
                    sync_folder(path.parent)
                _keep_private(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out all other threads and processes, once it is sure that the folder is private."""
        with self.writing():
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                for path in self._folders:
                    _keep_private(path)
                yield
            finally:
                os.close(descriptor)

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot keep records in {self.folder}: {error.strerror}. "
                "Check its permissions and the disk, or choose another folder with --state."
            ) from None

    def record(self, event: str, **fields: object) -> None:
        """Append a line to the audit log."""
        known = {
            key: value[:2000] if isinstance(value, str) else value
            for key, value in fields.items()
            if value not in ("", None)
        }
        line = json.dumps({"version": AUDIT_VERSION, "time": now(), "event": event, **known})
        brief = {key: value for key, value in known.items() if key not in ("asked", "stakes")}
        log.info("%s %s", event, json.dumps(brief))
        with self.writing():
            append_file(self.folder / "audit.jsonl", line.encode() + b"\n")

    def explain(self, error: BaseException, run: str) -> TriskelError:
        """Keep an error's text, which may quote this party's data, for the operator alone."""
        kind = kind_of(error)
        known = isinstance(error, TriskelError)
        text = f"{kind}: {error}" if known else "".join(traceback.format_exception(error))
        path = self.folder / "failures" / f"{run or os.urandom(16).hex()}.txt"
        try:
            with self.locked():
                replace_file(path, "".join(f"{printable(x)}\n" for x in text.split("\n")).encode())
                reports = sorted(path.parent.glob("*.txt"), key=lambda file: file.stat().st_mtime)
                for old in reports[:-MAX_FAILURES]:
                    old.unlink()
            log.error("A %s is described in %s", kind, path)
        except RunError as failure:
            log.error("Cannot describe a %s: %s", kind, failure)
        return PeerError(
            f"{self.name} failed with {kind}. The message may quote private data, so only its "
            f"operator can read it, in failures/{path.name} of the worker's state folder."
        )


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _keep_private(folder: Path) -> None:
    """Refuse a folder in which another user may have put an approval. Close one that they read."""
    status = folder.stat()
    if status.st_uid != os.geteuid():
        raise RunError(
            f"The state folder {folder} belongs to another user. Run the worker and "
            "`triskel approve` as that user, or choose another folder with --state."
        )
    if status.st_mode & 0o022:
        raise RunError(
            f"Other users can write to the state folder {folder}, and so could approve programs. "
            f"Run `chmod 700` on it, and then look through `triskel approve --list`."
        )
    if status.st_mode & 0o077:
        folder.chmod(stat.S_IMODE(status.st_mode) & ~0o077)
