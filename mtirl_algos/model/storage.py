"""``model.npz``: a tabular model as plain arrays. `loading` opens it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from mtirl_algos._runtime.archive import model_file, write_archive
from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.covariates import Covariates
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.names import Names
from mtirl_algos.model.array_tree import Tree, pack
from mtirl_algos.model.estimates import Estimates
from mtirl_algos.model.model import Model
from mtirl_algos.tabular import Features
from mtirl_algos.tabular.inference.heavy_tails import Group
from mtirl_algos.tabular.quadratic import Quadratic
from mtirl_envs.mdp import TabularMDP

KIND = "tabular"
STATISTICS = ("counts", "source", "decisions")


@progress_bar("Saving")
def save_model(model: Model, path: PathLike) -> None:
    """Save a tabular model as plain arrays, whole or not at all.

    For its standard errors, the file holds how often each task made each choice, though not the episodes. It also
    holds where each episode began, how long it was, and the covariates.

    Args:
        model: from `fit` or `Model.adapt`.
        path: an ``.npz`` file, or a folder for ``model.npz``. An earlier model there is replaced.

    Raises:
        InputError: if `path` cannot be written, or holds another kind of file.
    """
    arrays: dict[str, Any] = {}
    write_archive(model_file(path), KIND, pack(_model(model), "", arrays), arrays)


def _model(model: Estimates) -> Tree:
    problem, fit, history = model.problem, model.fit, model.problem.history
    mdps, features = [domain.mdp for domain in problem.domains.values], problem.features.values
    return {
        "domains": by_task_tree(problem.domains.map(domain_tree)),
        "features": by_task_tree(problem.features.map(lambda one: _features(one, mdps))),
        "feature_names": _names(problem.feature_names),
        "first_step": problem.first_step,
        "tasks": _names(model.tasks),
        "settings": asdict(model.settings),
        "weights": fit.weights,
        "prior": asdict(fit.prior),
        "converged": fit.converged,
        "learned": fit.learned,
        "shift": fit.shift,
        "groups": [_group(group, features) for group in fit.groups],
        "shares": model.shares,
        "discount_lead": model.discount_lead,
        "discount_interval": model.discount_interval,
        "covariates": problem.covariates and _covariates(problem.covariates),
        "members": model.members
        and {"tasks": _names(model.members.tasks), "probabilities": model.members.probabilities},
        "starts": model.starts and model.starts._asdict(),
        "dependence": model.dependence and asdict(model.dependence),
        "history": history and {name: getattr(history, name) for name in ("length", "pairs", "keys", "kind", "steps")},
        "coordinates": None if problem.coordinates is None else np.nan_to_num(problem.coordinates),
        "located": None if problem.coordinates is None else ~np.isnan(problem.coordinates[:, 0]),
        "switching": model.switching and _model(model.switching),
        "switch_places": model.switch_places,
        "missing": model.missing,
    }


def _names(names: Names) -> Any:
    return len(names) if names.numbered else list(names)


def by_task_tree(trees: ByTask[Tree]) -> Tree:
    return {"values": trees.values, "tasks": trees.tasks and _names(trees.tasks), "index": trees.index}


def domain_tree(domain: Domain) -> Tree:
    mdp = {name: getattr(domain.mdp, name) for name in ("transitions", "start", "horizon", "discount", "goals")}
    observed = domain.observed and vars(domain.observed)
    return {"mdp": mdp, "states": _names(domain.states), "actions": _names(domain.actions), "observed": observed}


def _features(features: Features, mdps: list[TabularMDP]) -> Tree:
    values = features.matrix if features.kind == "custom" else features.kind
    return {"domain": mdps.index(features.plain), "values": values, "pairs": features.pairs, "offset": features.offset}


def _covariates(covariates: Covariates) -> Tree:
    return {
        "columns": list(map(asdict, covariates.columns)),
        "tasks": _names(covariates.tasks),
        "values": covariates.values,
    }


def _group(group: Group, features: list[Features]) -> Tree:
    hierarchy = group.mode.hierarchy
    statistics = [
        {"features": features.index(part.features.undirected), "goal": part.features.goal}
        | {name: getattr(part, name, None) for name in ("task", "cells", *STATISTICS)}
        for part in hierarchy.objective.statistics
    ]
    tree = {"tasks": group.tasks, "outlying": group.outlying, "doubtful": group.doubtful, "evidence": statistics}
    return {
        **tree,
        "means": group.mode.means if hierarchy.n_terms > 1 or hierarchy.prior.mean.ndim > 1 else group.mode.mean,
        "weights": group.mode.weights,
        "covariates": hierarchy.covariates,
        "expansion": hierarchy.objective.expansion._asdict() if isinstance(hierarchy.objective, Quadratic) else None,
        "simulated": group.simulated and group.simulated._asdict(),
        "prior": asdict(hierarchy.prior),
        "mean_variance": hierarchy.mean_variance,
    }
