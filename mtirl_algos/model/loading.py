"""Opening a saved tabular model of any format version, and checking that its parts fit together."""

from typing import Any

import numpy as np
from scipy import sparse

from mtirl_algos._runtime.archive import model_file, read_archive
from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.covariates import Covariate, Covariates
from mtirl_algos.data.domain import Domain, Observed
from mtirl_algos.data.names import Names
from mtirl_algos.model.array_tree import Tree, sparse_matrix, unpack
from mtirl_algos.model.estimates import Interval, Members
from mtirl_algos.model.model import Model
from mtirl_algos.model.problem import Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.model.storage import KIND, STATISTICS, by_task_tree, domain_tree
from mtirl_algos.tabular import Features, Fit, LowRankNormal, Objective, SufficientStatistics
from mtirl_algos.tabular._solvers.planners import Dynamics
from mtirl_algos.tabular.behaviour import Starts
from mtirl_algos.tabular.history import MAX_HISTORY, History
from mtirl_algos.tabular.inference.dependence import Dependence
from mtirl_algos.tabular.inference.heavy_tails import Group
from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.mode import Mode
from mtirl_algos.tabular.inference.panels import Simulated
from mtirl_algos.tabular.inference.whitening import Information, Whitening
from mtirl_algos.tabular.quadratic import Expansion, Quadratic
from mtirl_algos.tabular.routes import RouteStatistics
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP


def load_model(path: PathLike) -> Model:
    """Open a model that `save_model` or ``mtirl fit`` wrote, in this release or an earlier one.

    Args:
        path: the ``model.npz`` file, or its folder.

    Returns:
        The model, without its training data.

    Raises:
        InputError: if the file is damaged, or is no tabular model.
    """
    path = model_file(path)
    header, arrays = read_archive(path, KIND)
    try:
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds numbers that no fit gives")
        tree = _from_version_1(header, arrays) if header["format_version"] == 1 else unpack(header, arrays)
        return _read_model(tree, f"the model {path}")
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Fit the model again.") from error


def _read_model(tree: Tree, source: str) -> Model:
    domains = _read_by_task("transitions", tree["domains"]).map(lambda one: _read_domain(one, source))
    history = tree["history"] and _read_history(tree["history"], domains.values[0].mdp)
    features = _read_by_task("transitions or features", tree["features"]).map(
        lambda one: Features(domains.values[one["domain"]].mdp, one["values"], one["pairs"], history, one["offset"])
    )
    names, tasks, settings = Names(tree["feature_names"]), Names(tree["tasks"]), Settings(**tree["settings"])
    groups = [_read_group(group, features.values, settings.objective) for group in tree["groups"]]
    prior = _read_prior(tree["prior"], len(names))
    fit = Fit(tree["weights"], prior, tree["converged"], groups, tree["learned"], tree["shift"])
    _check_sizes(*((part.shape, (len(tasks), len(names))) for part in (fit.weights, fit.shift) if part is not None))
    _check_sizes(*((one.size, len(names)) for one in features.values))
    if groups:
        _check_sizes((np.unique(np.concatenate([group.tasks for group in groups])).tolist(), list(range(len(tasks)))))
    covariates = tree["covariates"] and _read_covariates(tree["covariates"])
    switching = tree["switching"] and _read_model(tree["switching"], source)
    if switching:
        places, (n_cells, size) = tree["switch_places"], switching.features.mdp.available.shape
        _check_sizes((places.shape, domains.only().mdp.start.shape), (size, len(tasks)))
        _check_sizes((getattr(tree["missing"], "shape", fit.weights.shape)[-2:], fit.weights.shape))
        _check_sizes((places.min() >= 0 and places.max() < n_cells // (size + 1), True))
    else:
        _check_sizes((getattr(prior.slopes, "shape", ()), (len(covariates.terms), len(names)) if covariates else ()))
    coordinates = None if tree["located"] is None else np.where(tree["located"][:, None], tree["coordinates"], np.nan)
    model = Model(
        Problem(domains, features, names, tree["first_step"], covariates=covariates, coordinates=coordinates),
        tasks,
        fit,
        settings,
        tree["shares"],
        members=tree["members"] and Members(Names(tree["members"]["tasks"]), tree["members"]["probabilities"]),
        discount_lead=tree["discount_lead"],
        discount_interval=tree["discount_interval"] and Interval(*tree["discount_interval"]),
        starts=tree["starts"] and Starts(**tree["starts"]),
        saved_dependence=tree["dependence"] and Dependence(**tree["dependence"]),
        switching=switching,
        switch_places=tree["switch_places"],
        missing=tree["missing"],
    )
    if starts := model.starts:
        n_states = np.array([one.plain.n_states for one in features.values])[features.numbers(model.subjects)]
        states = np.array([starts.state, starts.state if starts.goal is None else starts.goal])
        _check_sizes((np.min([*starts[:4], *states]) >= 0 and (states < n_states[starts.task]).all(), True))
    return model


def _read_history(tree: Tree, mdp: TabularMDP) -> History:
    history = History(**tree)
    _check_sizes((history.pairs.shape, mdp.available.shape), (history.steps in (0, mdp.horizon), True))
    in_order = (np.diff(history.keys, prepend=-1) > 0).all() and (history.before[0] < range(len(history.state))).all()
    _check_sizes((in_order and 0 <= history.length <= MAX_HISTORY, True))
    return history


def _read_covariates(tree: Tree) -> Covariates:
    covariates = Covariates([Covariate(**one) for one in tree["columns"]], Names(tree["tasks"]), tree["values"])
    _check_sizes((covariates.values.shape, (len(covariates.tasks), len(covariates.terms))))
    return covariates


def _read_by_task(what: str, tree: Tree) -> ByTask[Tree]:
    tasks, index = tree["tasks"] and Names(tree["tasks"]), tree["index"]
    if tasks:
        _check_sizes((index.shape, (len(tasks),)), (np.isin(index, range(len(tree["values"]))).all(), True))
    return ByTask(what, tree["values"], tasks, index)


def _read_domain(tree: Tree, source: str) -> Domain:
    mdp, states, actions = TabularMDP(**tree["mdp"]), Names(tree["states"]), Names(tree["actions"])
    _check_sizes((mdp.available.shape, (len(states), len(actions))))
    if observed := tree["observed"] and Observed(**tree["observed"]):
        sizes = (observed.moves.shape, len(observed.novelty), len(observed.taken))
        _check_sizes((sizes, (mdp.transitions.shape, *mdp.available.shape)), (observed.absent.shape, sizes[1:]))
    return Domain(mdp, states, actions, source, observed)


def _read_prior(tree: Tree, size: int) -> LowRankNormal:
    prior = LowRankNormal(**tree)
    _check_sizes(*((len(part), size) for part in (prior.mean.T, prior.variance, prior.factors)))
    if (prior.variance <= 0).any():
        raise ValueError("it holds numbers that no fit gives")
    return prior


def _read_statistics(tree: Tree, features: list[Features], kind: str) -> SufficientStatistics:
    own, cells = features[tree["features"]], tree["cells"]
    own = own if tree["goal"] is None else own.toward(tree["goal"])
    parts, mdp, rows = {name: tree[name] for name in ("task", *STATISTICS)}, own.mdp, len(tree["task"])
    shape = (rows, (mdp.horizon or 1) * mdp.n_states if cells is None else len(cells))
    _check_sizes((tree["counts"].shape, (rows, Dynamics.of(mdp).pairs.size)), (own.is_network, cells is not None))
    _check_sizes((tree["source"].shape, shape), (tree["decisions"].shape, shape))
    if cells is None:
        return SufficientStatistics(own, kind, **parts)
    _check_sizes(((np.diff(cells, prepend=-1, append=mdp.n_states**2) > 0).all(), True))
    return RouteStatistics(own, kind, **parts, cells=cells)


def _read_group(tree: Tree, features: list[Features], kind: str) -> Group:
    statistics = [_read_statistics(part, features, kind) for part in tree["evidence"]]
    objective = Objective(statistics, len(tree["weights"]))
    if tree["expansion"]:
        shape = objective.shape
        _check_sizes(
            ([part.shape for part in tree["expansion"].values()], [shape, shape[:1], shape, (*shape, shape[1])])
        )
        objective = Quadratic(objective, Expansion(**tree["expansion"]))
    prior = _read_prior(tree["prior"], objective.n_features)
    hierarchy = Hierarchy(objective, prior, tree["mean_variance"], tree["covariates"])
    _check_sizes((tree["weights"].shape, objective.shape))
    mode = Mode(
        hierarchy.point(tree["means"], tree["weights"]), True, Whitening(hierarchy, Information.blank(objective)), 0
    )
    return Group(
        tree["tasks"], mode, tree["outlying"], tree["doubtful"], tree["simulated"] and Simulated(**tree["simulated"])
    )


def _check_sizes(*pairs: tuple[Any, Any]) -> None:
    if any(found != expected for found, expected in pairs):
        raise ValueError("its arrays differ in size")


def _from_version_1(header: Tree, arrays: dict[str, np.ndarray]) -> Tree:
    """Version 1 has one MDP and no data. Its terminal states paid nothing, and its estimated dynamics were exact."""

    def matrix(name: str) -> Any:
        return arrays[name] if name in arrays else sparse_matrix(name, arrays)

    timing = {"start": arrays["start"], "horizon": header["horizon"], "discount": header["discount"]}
    mdp, values = TabularMDP(matrix("transitions"), **timing), header["features"]
    if values == "custom":
        values = matrix("features")
    if mdp.terminal.any() and header["features"] != "state-action":
        values = Features(mdp, values).matrix
        values = sparse.diags_array(np.repeat(~mdp.terminal, values.shape[0] // mdp.n_states) * 1.0) @ values
    taken, absent = mdp.available.sum(axis=0).astype(np.float64), sparse.csr_array(mdp.available.shape)
    exact = Observed(mdp.transitions * 1e15, taken, np.zeros(mdp.n_states), absent)
    names = header["names"]
    domain = Domain(mdp, Names(names["states"]), Names(names["actions"]), "", exact if header["estimated"] else None)
    prior = {part: arrays[f"prior_{part}"] for part in ("mean", "variance", "factors")}
    return {
        "domains": by_task_tree(ByTask("", [domain_tree(domain)])),
        "features": by_task_tree(ByTask("", [{"domain": 0, "values": values, "pairs": None, "offset": None}])),
        "feature_names": names["features"],
        "first_step": None,
        "tasks": names["tasks"],
        "settings": header["settings"],
        "weights": arrays["weights"],
        "prior": prior | {"flat": header["flat_prior"]},
        "converged": header["converged"],
        "learned": header["settings"]["strength"] == "auto",
        "shift": None,
        "groups": [],
        "shares": arrays.get("shares"),
        **dict.fromkeys(["discount_lead", "discount_interval", "covariates", "members", "starts", "dependence"]),
        **dict.fromkeys(["history", "located", "switching", "switch_places", "missing"]),
    }
