"""Text from users and peers, made safe to log and to print."""

from collections.abc import Iterable


def printable(text: str, limit: int = 2000) -> str:
    """Return `text` on one line, with control and direction characters spelled out."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return shown + "..." if len(text) > limit else shown


def listed(names: Iterable[str]) -> str:
    """Return "a, b and c", or "nobody"."""
    *first, last = list(names) or ["nobody"]
    return f"{', '.join(first)} and {last}" if first else last
