"""Optional dependencies."""

from importlib.util import find_spec


class MissingExtraError(ImportError):
    """A part was used whose extra is not installed."""


def require(module: str, who_needs: str, command: str) -> None:
    if find_spec(module) is None:
        raise MissingExtraError(f"{who_needs} {module}. In mtirl's folder, run: {command}")
