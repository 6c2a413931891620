"""Nested dictionaries as a JSON header and plain arrays. A sparse matrix is its three CSR arrays and its shape."""

from typing import Any

import numpy as np
from scipy import sparse

Tree = dict[str, Any]
_CSR = ("data", "indices", "indptr", "shape")


def pack(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """Move a tree's arrays into `arrays`, each under its path in the tree, and leave that name in its place."""
    if sparse.issparse(value):
        arrays |= {f"{name}_{part}": getattr(sparse.csr_array(value), part) for part in _CSR}
        return {"sparse": name}
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, dict):
        return {key: pack(item, f"{name}_{key}".lstrip("_"), arrays) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [pack(item, f"{name}_{place}", arrays) for place, item in enumerate(value)]
    return value


def unpack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "sparse" in value:
        return sparse_matrix(value["sparse"], arrays)
    return arrays[value["array"]] if "array" in value else {key: unpack(item, arrays) for key, item in value.items()}


def sparse_matrix(name: str, arrays: dict[str, np.ndarray]) -> sparse.csr_array:
    *parts, shape = (arrays[f"{name}_{part}"] for part in _CSR)
    matrix = sparse.csr_array(tuple(parts), shape=tuple(shape))
    # The kernels trust their indices.
    matrix.check_format(full_check=True)
    return matrix
