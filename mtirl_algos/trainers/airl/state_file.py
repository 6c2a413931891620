"""A trainer's nested state as an archive of arrays, with no pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th

from mtirl_algos._runtime.archive import model_file, read_archive, write_archive
from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.progress import progress_bar
from mtirl_envs.errors import InputError

# What using the contents of a damaged file can raise.
DAMAGE = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@progress_bar("Saving")
def write_state(path: PathLike, kind: str, header: Mapping[str, Any], state: dict[str, Any]) -> None:
    """Save nested dictionaries and lists of tensors, arrays and plain values."""
    arrays: dict[str, np.ndarray] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, th.Tensor | np.ndarray):
            key, is_tensor = str(len(arrays)), isinstance(value, th.Tensor)
            arrays[key] = value.numpy(force=True) if isinstance(value, th.Tensor) else value
            return {"tensor" if is_tensor else "array": key}
        if isinstance(value, Mapping):
            # As pairs, because an optimiser's keys are numbers and JSON's are not.
            return {"pairs": [[key, pack(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return [pack(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    write_archive(model_file(path), kind, {**header, "state": pack(state)}, arrays)


@progress_bar("Loading")
def read_state(path: PathLike, kind: str | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and the state."""
    if not model_file(path).is_file():
        raise InputError(f"There is no model at {path}. Give the folder that save() or a checkpoint wrote.")
    header, arrays = read_archive(model_file(path), kind)
    if "state" not in header:
        raise InputError(f"{path} holds a {header['kind']} model, but an adversarial trainer's is needed here.")

    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return [unpack(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "pairs" in value:
            return {key: unpack(item) for key, item in value["pairs"]}
        return th.from_numpy(arrays[value["tensor"]]) if "tensor" in value else arrays[value["array"]]

    try:
        return header, unpack(header.pop("state"))
    except DAMAGE as error:
        raise InputError(f"{path} is damaged: a part of the model is missing ({error}).") from error
