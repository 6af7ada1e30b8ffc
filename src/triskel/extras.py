"""Libraries that only one feature needs, and so are not installed with the rest."""

import importlib.util

from triskel.errors import TriskelError


class MissingExtraError(TriskelError, ImportError):
    """An optional package is not installed."""

    public = True


def require(extra: str, feature: str, *packages: str) -> None:
    """Unless the packages of an extra are there, raise the command that installs them."""
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise MissingExtraError(
            f"{feature} needs {' and '.join(missing)}. "
            f"Install it with: pip install 'triskel[{extra}]'"
        )
