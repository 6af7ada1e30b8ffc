"""Text from users and peers, made safe to log and to print."""

from collections.abc import Iterable

from triskel.display import plain


def printable(text: str, limit: int = 2000) -> str:
    """Return `text` as `plain` does, cut short at `limit` characters."""
    return plain(text[:limit]) + "..." * (len(text) > limit)


def listed(names: Iterable[str]) -> str:
    """Return "a, b and c", or "nobody"."""
    *first, last = list(names) or ["nobody"]
    return f"{', '.join(first)} and {last}" if first else last
