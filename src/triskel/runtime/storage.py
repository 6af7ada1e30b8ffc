"""Where a host's `load` and `save` ops find and keep values."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from triskel.errors import MissingKeyError, StorageError


class Storage(Protocol):
    """One host's values, by key."""

    def load(
        self, key: str, *, columns: tuple[str, ...] | None = None, query: str = ""
    ) -> np.ndarray | str:
        """Return the value under `key`."""

    def save(self, key: str, value: np.ndarray | str) -> None:
        """Keep `value` under `key`."""


class MemoryStorage:
    """Values in a dictionary."""

    def __init__(self, values: Mapping[str, object] | None = None) -> None:
        self.values: dict[str, np.ndarray | str] = {
            key: value if isinstance(value, str) else np.array(value)
            for key, value in (values or {}).items()
        }

    def load(
        self, key: str, *, columns: tuple[str, ...] | None = None, query: str = ""
    ) -> np.ndarray | str:
        if columns or query:
            raise StorageError(f"{key!r} is held in memory, which takes no columns or query.")
        if key not in self.values:
            raise MissingKeyError(f"Nothing is stored under {key!r}.")
        value = self.values[key]
        return value if isinstance(value, str) else np.array(value)

    def save(self, key: str, value: np.ndarray | str) -> None:
        self.values[key] = value if isinstance(value, str) else np.array(value)


class FolderStorage:
    """Files in one folder."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).resolve()

    def _path(self, key: str) -> Path:
        path = (self.root / key).resolve()
        if not path.is_relative_to(self.root):
            raise StorageError(f"{key!r} is outside the data folder.")
        return path

    def load(
        self, key: str, *, columns: tuple[str, ...] | None = None, query: str = ""
    ) -> np.ndarray | str:
        path = self._path(key)
        if not path.is_file():
            raise MissingKeyError(f"There is no file {key!r}.")
        if path.suffix == ".npy":
            return np.load(path, allow_pickle=False)
        names = path.read_text().splitlines()[0].split(",")
        wanted = [names.index(name) for name in columns or names]
        return np.loadtxt(path, delimiter=",", skiprows=1, usecols=wanted, ndmin=2)

    def save(self, key: str, value: np.ndarray | str) -> None:
        path = self._path(key)
        if path.suffix == ".npy":
            np.save(path, value, allow_pickle=False)
            return
        matrix = np.asarray(value).reshape(len(value), -1)
        header = ",".join(f"col_{index}" for index in range(matrix.shape[1]))
        np.savetxt(path, matrix, delimiter=",", header=header, comments="")


def open_storage(
    source: Storage | Mapping[str, object] | str | os.PathLike[str] | None,
) -> Storage:
    """Return the storage for a folder, a dictionary of values, or nothing."""
    if source is None or isinstance(source, Mapping):
        return MemoryStorage(source)
    if isinstance(source, str | os.PathLike):
        return FolderStorage(source)
    return source
