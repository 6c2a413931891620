"""Optional dependencies."""

from importlib.util import find_spec

_MODULES = {"imitation": "imitation", "dask": "distributed", "minari": "minari"}


class MissingExtraError(ImportError):
    """A part was used whose extra is not installed."""


def require(extra: str, who_needs: str) -> None:
    if find_spec(_MODULES[extra]) is None:
        raise MissingExtraError(f'{who_needs} the {extra} extra. In mtirl\'s folder, run: pip install ".[{extra}]"')
