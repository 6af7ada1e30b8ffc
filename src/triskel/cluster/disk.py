"""Reading and writing the small files that an operator keeps."""

import os
import stat
from pathlib import Path

from triskel.errors import ArgumentError
from triskel.paths import replacing


def read_file(path: Path, what: str, limit: int = 1 << 20) -> bytes:
    """Return the contents of a regular file of at most `limit` bytes. `what` names its kind."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ArgumentError(f"{path} is not a file. Give the path of the {what}.")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except ArgumentError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ArgumentError(f"Cannot read the {what} {path}: {reason}. Check the path.") from None
    if len(data) > limit:
        raise ArgumentError(f"{path} is over {limit:,} bytes, too large for a {what}.")
    return data


def create_file(path: Path, data: bytes, mode: int) -> None:
    """Write a new file that has `mode` from its first moment. An existing one is an error."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a file so that readers see all of it or none."""
    with replacing(path, mode) as draft:
        draft.write_bytes(data)
