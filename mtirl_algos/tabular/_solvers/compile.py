"""Compiling kernels, and keeping the machine code between runs.

numba's own cache lies beside the source, where it outlives an uninstall and then shadows an editable install. It also
misses a change to a kernel that another file's kernel calls. So ours is in the user's cache folder, under a digest of
all the kernels' source.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_config: Any = numba.config


@cache
def _cache_folder() -> str:
    """Empty if it cannot be written, as on many clusters."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    folder = Path(_config.CACHE_DIR or user_cache_path("mtirl"), hashlib.sha256(source).hexdigest()[:16])
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder) if os.access(folder, os.W_OK) else ""


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use. It must stand in a module of this package."""
    theirs, _config.CACHE_DIR = _config.CACHE_DIR, _cache_folder()
    try:
        return numba.njit(function, cache=bool(_cache_folder()), **_OPTIONS)
    finally:
        _config.CACHE_DIR = theirs
