"""``model.npz``: a tabular model as plain arrays. Sparse matrices are their three CSR arrays and their shape."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from mtirl_algos.data.archive import model_file, read_archive, write_archive
from mtirl_algos.data.atomic import PathLike
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.model import Model, Settings
from mtirl_algos.data.names import Names
from mtirl_algos.tabular import Features, Fit, Prior
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP

KIND = "tabular"
_CSR = ("data", "indices", "indptr", "shape")


def save_model(model: Model, path: PathLike) -> None:
    mdp, prior, features = model.domain.mdp, model.fit.prior, model.features
    names = {
        "states": model.domain.states,
        "actions": model.domain.actions,
        "features": model.feature_names,
        "tasks": model.tasks,
    }
    header = {
        "horizon": mdp.horizon,
        "discount": mdp.discount,
        "estimated": model.domain.estimated,
        "features": features.kind,
        "flat_prior": prior.flat,
        "converged": model.converged,
        "settings": asdict(model.settings),
        "names": {kind: len(listed) if listed.numbered else list(listed) for kind, listed in names.items()},
    }
    arrays = {
        **_pack("transitions", mdp.transitions),
        **(_pack("features", features.matrix) if features.kind == "custom" else {}),
        **({} if model.shares is None else {"shares": model.shares}),
        "start": mdp.start,
        "weights": model.fit.weights,
        "prior_mean": prior.mean,
        "prior_variance": prior.variance,
        "prior_factors": prior.factors,
    }
    write_archive(model_file(path), KIND, header, arrays)


def load_model(path: PathLike) -> Model:
    """Open a model that `save_model` or ``mtirl fit`` wrote."""
    path = model_file(path)
    header, arrays = read_archive(path, KIND)
    try:
        mdp = TabularMDP(_unpack("transitions", arrays), arrays["start"], header["horizon"], header["discount"])
        features = Features(mdp, _unpack("features", arrays) if header["features"] == "custom" else header["features"])
        states, actions, names, tasks = (
            Names(header["names"][key]) for key in ("states", "actions", "features", "tasks")
        )
        prior = Prior(arrays["prior_mean"], arrays["prior_variance"], arrays["prior_factors"], header["flat_prior"])
        fit = Fit(arrays["weights"], prior, header["converged"], [])
        sizes = {features.size, len(names), len(prior.mean), len(prior.variance), len(prior.factors)}
        if (len(states), len(actions)) != mdp.available.shape or {(len(tasks), n) for n in sizes} != {
            fit.weights.shape
        }:
            raise ValueError("its arrays differ in size")
        if not all(np.isfinite(array).all() for array in arrays.values()) or (prior.variance <= 0).any():
            raise ValueError("it holds numbers that no fit gives")
        domain = Domain(mdp, states, actions, f"the model {path}", header["estimated"])
        return Model(domain, features, names, tasks, fit, Settings(**header["settings"]), arrays.get("shares"))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Fit the model again.") from error


def _pack(name: str, matrix: Any) -> dict[str, Any]:
    return {f"{name}_{part}": getattr(matrix, part) for part in _CSR} if sparse.issparse(matrix) else {name: matrix}


def _unpack(name: str, arrays: dict[str, np.ndarray]) -> Any:
    if name in arrays:
        return arrays[name]
    *parts, shape = (arrays[f"{name}_{part}"] for part in _CSR)
    matrix = sparse.csr_array(tuple(parts), shape=tuple(shape))
    # The kernels trust their indices.
    matrix.check_format(full_check=True)
    return matrix
