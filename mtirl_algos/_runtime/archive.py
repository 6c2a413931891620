"""The container of every saved model: an ``.npz`` of plain arrays with a JSON header. Opening one runs no code."""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mtirl_algos._runtime.atomic import PathLike, has_content, staged_file
from mtirl_envs.errors import InputError

_VERSION = 2


def model_file(path: PathLike) -> Path:
    """A model is named by its ``.npz`` file, or by the folder that holds ``model.npz``."""
    path = Path(path)
    return path if path.is_file() or (path.suffix == ".npz" and not path.is_dir()) else path / "model.npz"


def write_arrays(path: PathLike, arrays: Mapping[str, Any]) -> None:
    with staged_file(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def read_arrays(path: PathLike, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: archive[name] for name in names or archive}
    except (BadZipFile, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not an .npz file of plain arrays ({error}).") from error


def saved_kind(path: PathLike) -> str | None:
    """The kind of model at `path`, or None if mtirl did not save that file."""
    try:
        return json.loads(str(read_arrays(path, ["format_version", "header"])["header"]))["kind"]
    except KeyError, TypeError, ValueError:
        return None


def write_archive(path: PathLike, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Save a model, in place of an earlier one but of no other file."""
    if has_content(Path(path)) and saved_kind(path) is None:
        raise InputError(f"{path} exists, and is not a model that mtirl saved. Choose another path, or delete it.")
    write_arrays(path, {"format_version": _VERSION, "header": json.dumps({"kind": kind, **header}), **arrays})


def read_archive(path: PathLike, kind: str | None = None) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays. ``header["kind"]`` must be `kind`, if that is given."""
    arrays = read_arrays(path)
    try:
        version, header = int(arrays.pop("format_version")), json.loads(str(arrays.pop("header")))
        found = header["kind"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a model that mtirl saved.") from error
    if not 1 <= version <= _VERSION:
        raise InputError(f"{path} has format version {version}, which this mtirl does not read. Upgrade mtirl.")
    if kind not in (None, found):
        raise InputError(f"{path} holds a {found} model, but a {kind} model is needed here.")
    return header | {"format_version": version}, arrays
