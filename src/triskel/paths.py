"""Finding a file inside a folder, and replacing one whole."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def inside(folder: Path, relative: str) -> Path | None:
    """The real path of a file below `folder`, or None if it, or a link to it, leads elsewhere."""
    path = Path(os.path.realpath(folder / relative))
    # At a loop of links `realpath` gives up, and leaves those after it unresolved.
    unresolved = any(map(os.path.islink, (path, *path.parents)))
    return None if unresolved or Path(os.path.realpath(folder)) not in path.parents else path


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """A value that changes whenever the file does."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def replacing(path: Path, mode: int = 0o600) -> Iterator[Path]:
    """Yield a file, private to this user, that takes the place of `path` if the block succeeds."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".saving-")
    draft = Path(name)
    try:
        with open(descriptor, "wb") as file:
            yield draft
            draft.chmod(mode)
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """A new or removed name survives a power cut only once its folder is on disk too."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems have no such operation.
            raise
    finally:
        os.close(descriptor)
