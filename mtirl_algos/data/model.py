"""A fitted tabular model: the user's names on top of the engine's arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from mtirl_algos.data.demonstrations import Demonstrations, read_demonstrations
from mtirl_algos.data.domain import Domain, read_domain
from mtirl_algos.data.feature_table import read_features
from mtirl_algos.data.names import Names
from mtirl_algos.tabular import (
    Episodes,
    Features,
    Fit,
    Objective,
    Uncertainty,
    adapt_tasks,
    fit_mixture,
    fit_tasks,
    gather_evidence,
    soft_policy,
)
from mtirl_algos.tabular.fit import check_settings
from mtirl_algos.tabular.mixture import episode_scores
from mtirl_algos.tabular.uncertainty import DEFAULT_MAX_FEATURES
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError, check_count

Columns = Mapping[str, str] | None
Z_95 = 1.959964


class Interval(NamedTuple):
    """An estimate with its 95 % interval, which is infinite where the data do not identify it."""

    estimate: float
    std_error: float
    low: float
    high: float

    @classmethod
    def around(cls, estimate: Any, std_error: Any) -> "Interval":
        return cls(estimate, std_error, estimate - Z_95 * std_error, estimate + Z_95 * std_error)


@dataclass(frozen=True)
class Settings:
    """How a model is fitted. The method ``adapt`` marks tasks that were fitted under another model's prior."""

    method: str = "multitask"
    strength: float | str = "auto"
    estimate: str = "mode"
    objective: str = "likelihood"
    clusters: int | str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_settings("single" if self.method == "adapt" else self.method, self.strength, self.estimate)
        check_count("seed", self.seed, 0)
        if self.clusters is not None and (self.method == "joint" or self.objective != "likelihood"):
            raise InputError("Clusters need a reward each and a likelihood. Use the method multitask or single.")
        # NumPy's numbers would not survive JSON.
        vars(self).update({name: np.asarray(value).item() for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Model:
    """What `fit` returns. Under ``clusters``, the tasks are the clusters.

    Args:
        shares: for a mixture, each cluster's share of the episodes.
        training: the demonstrations. A model that was loaded from a file has none, and no `memberships`.
        memberships: for a mixture, shape (episodes, clusters).
    """

    domain: Domain
    features: Features
    feature_names: Names
    tasks: Names
    fit: Fit
    settings: Settings
    shares: FloatArray | None = None
    training: Demonstrations | None = None
    memberships: FloatArray | None = None

    @property
    def converged(self) -> bool:
        return self.fit.converged

    @property
    def weights(self) -> pd.DataFrame:
        """A row for each task and a column for each feature."""
        return pd.DataFrame(self.fit.weights, pd.Index(list(self.tasks), name="task"), list(self.feature_names))

    def task_number(self, task: Any = None) -> int:
        return 0 if task is None and len(self.tasks) == 1 else self.tasks.number(task, "task")

    def reward(self, task: Any = None) -> FloatArray:
        """Shape (S,) or (S, A), in the order of ``domain.states`` and ``domain.actions``."""
        return self.features.reward(self.fit.weights[self.task_number(task)])

    def policy(self, task: Any = None) -> FloatArray:
        """The task's soft policy: shape (S, A), or (H, S, A) with a horizon."""
        return soft_policy(self.domain.mdp, self.reward(task))

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if not self.fit.modes or self.settings.objective != "likelihood":
            raise InputError("Standard errors need a fit by likelihood, with its data. A loaded model has none.")
        return Uncertainty(self.fit)

    def wants_errors(self, std_errors: bool | None = None) -> bool:
        """None asks for standard errors only where they are cheap."""
        cheap = self.features.size <= DEFAULT_MAX_FEATURES and self.settings.objective == "likelihood"
        return cheap and bool(self.fit.modes) if std_errors is None else std_errors

    def weights_table(self, std_errors: bool | None = None) -> pd.DataFrame:
        """``task, feature, weight, std_error``. An error is infinite if not identified, and NaN if not computed."""
        errors = self.uncertainty.errors.absolute.ravel() if self.wants_errors(std_errors) else np.nan
        return self._long().assign(weight=self.fit.weights.ravel(), std_error=errors)

    def differences_table(self) -> pd.DataFrame:
        """Each weight less the mean of its group: the weights that the data compare but cannot place.

        A group is named after its first feature. Weights that are in no group have no row.
        """
        errors = self.uncertainty.errors
        group = pd.Categorical.from_codes(errors.group.ravel(), list(self.feature_names))
        _, error, low, high = Interval.around(errors.difference.ravel(), errors.relative.ravel())
        table = self._long().assign(
            group=group, difference=errors.difference.ravel(), std_error=error, low=low, high=high
        )
        return table[np.isfinite(error) & np.isinf(errors.absolute.ravel())].reset_index(drop=True)

    def clusters_table(self) -> pd.DataFrame:
        """``task, episode, cluster, probability``: a row for each episode and cluster."""
        if self.memberships is None or self.training is None:
            raise InputError("Only a model that was just fitted with clusters has memberships.")
        episode, cluster = np.indices(self.memberships.shape).reshape(2, -1)
        task = pd.Categorical.from_codes(self.training.episodes.task[episode], list(self.training.tasks))
        table = pd.DataFrame({"task": task, "episode": self.training.episode_names[episode]})
        return table.assign(cluster=np.array(list(self.tasks))[cluster], probability=self.memberships.ravel())

    def contrast(self, feature: Any, other: Any = None, *, task: Any = None, other_task: Any = None) -> Interval:
        """The weight of `feature` in `task`, less that of `other`, and less the same in `other_task`."""
        vector = np.zeros(self.features.size)
        vector[self.feature_names.number(feature, "feature")] += 1
        if other is not None:
            vector[self.feature_names.number(other, "feature")] -= 1
        terms = {self.task_number(task): vector}
        if other_task is not None:
            number = self.task_number(other_task)
            terms[number] = terms.get(number, 0) - vector
        estimate = float(sum(self.fit.weights[number] @ term for number, term in terms.items()))
        return Interval.around(estimate, self.uncertainty.std_error(terms))

    def read(self, demonstrations: Any, columns: Columns = None) -> Demonstrations:
        """Read demonstrations of this model's tasks. A mixture takes any task."""
        tasks = self.tasks if self.shares is None else None
        return read_demonstrations(demonstrations, self.domain, columns, tasks=tasks)

    def log_likelihoods(self, episodes: Episodes, n_tasks: int) -> FloatArray:
        """Each task's summed log-likelihood, in nats. A mixture weighs the clusters anew for every episode."""
        if self.shares is None:
            return Objective([gather_evidence(self.features, episodes, n_tasks=n_tasks)])(self.fit.weights)[0]
        scores = episode_scores(gather_evidence(self.features, episodes.apart()), self.fit.weights, self.shares)
        return episodes.sum_by_task(logsumexp(scores, axis=1), n_tasks)

    def score(self, demonstrations: Any, columns: Columns = None) -> pd.DataFrame:
        """By task: the number of ``decisions``, and their mean ``log_likelihood`` in nats."""
        read = self.read(demonstrations, columns)
        return per_decision(
            read.tasks, read.episodes, log_likelihood=self.log_likelihoods(read.episodes, len(read.tasks))
        )

    def adapt(
        self, demonstrations: Any, estimate: str | None = None, columns: Columns = None, seed: int = 0
    ) -> "Model":
        """Fit new tasks under this model's prior. By default the weights are the posterior's mean."""
        training = read_demonstrations(demonstrations, self.domain, columns)
        return fit_model(training, self.features, self.feature_names, self.adapting(estimate, seed), self.fit)

    def adapting(self, estimate: str | None, seed: int) -> Settings:
        """The settings of an adaptation. A flat prior has no posterior mean."""
        estimate = estimate or ("mode" if self.fit.prior.flat else "mean")
        return replace(self.settings, method="adapt", estimate=estimate, clusters=None, seed=seed)

    def _long(self) -> pd.DataFrame:
        task, feature = np.indices(self.fit.weights.shape).reshape(2, -1)
        named = {"task": (task, list(self.tasks)), "feature": (feature, list(self.feature_names))}
        return pd.DataFrame({name: pd.Categorical.from_codes(*column) for name, column in named.items()})


def per_decision(tasks: Names, episodes: Episodes, **sums: FloatArray) -> pd.DataFrame:
    """A table of the tasks that have decisions: how many, and each of `sums` divided by that."""
    decisions = episodes.sum_by_task(episodes.lengths, len(tasks)).astype(np.int64)
    table = pd.DataFrame(sums, pd.Index(list(tasks), name="task")).div(decisions, axis=0)
    table.insert(0, "decisions", decisions)
    return table[decisions > 0]


def fit_model(
    training: Demonstrations, features: Features, names: Names, settings: Settings, base: Fit | None = None
) -> Model:
    """Fit checked inputs. `base` gives ``adapt`` its prior, or ``multitask`` the joint fit to start from."""
    rng = np.random.default_rng(settings.seed)
    options: dict[str, Any] = {"method": settings.method, "strength": settings.strength, "estimate": settings.estimate}
    if settings.clusters is not None:
        mixture = fit_mixture(gather_evidence(features, training.episodes.apart()), settings.clusters, rng, **options)
        clusters = Names([f"cluster_{number + 1}" for number in range(len(mixture.shares))])
        parts = (mixture.fit, settings, mixture.shares, training, mixture.memberships)
        return Model(training.domain, features, names, clusters, *parts)
    objective = Objective([gather_evidence(features, training.episodes, settings.objective, len(training.tasks))])
    if settings.method == "adapt" and base:
        result = adapt_tasks(objective, base.prior, settings.estimate, rng, widen=settings.strength == "auto")
    else:
        result = fit_tasks(objective, rng=rng, joint=base, **options)
    return Model(training.domain, features, names, training.tasks, result, settings, training=training)


def read_inputs(
    demonstrations: Any, transitions: Any, features: Any, horizon: int | None, discount: float | None, columns: Columns
) -> tuple[Demonstrations, Features, Names]:
    domain = None if transitions is None else read_domain(transitions, horizon, discount, columns)
    training = read_demonstrations(demonstrations, domain, columns, horizon=horizon, discount=discount)
    return training, *read_features(features, training.domain, columns)


def fit(
    demonstrations: Any,
    transitions: Any = None,
    features: Any = "state",
    *,
    horizon: int | None = None,
    discount: float | None = None,
    columns: Columns = None,
    **settings: Any,
) -> Model:
    """Learn each task's reward.

    Args:
        demonstrations: a CSV file, a DataFrame, a Minari dataset, one task's episodes, or a mapping from task name to
            episodes. An episode is an imitation ``Trajectory`` or a pair of arrays (observations, actions).
        transitions: a CSV file, a DataFrame, a `TabularMDP`, or an environment that `as_mdp` converts. None estimates
            them from the demonstrations.
        features: ``"state"``, ``"state-action"``, a CSV file, a DataFrame or an array.
        horizon: makes the policy depend on the step, and the discount 1. Otherwise the discount is 0.95.
        columns: your own column names, as in ``{"task": "subject"}``.
        settings: ``method``, ``strength``, ``estimate``, ``objective``, ``clusters`` and ``seed``, as in `Settings`.
    """
    chosen = Settings(**settings)
    return fit_model(*read_inputs(demonstrations, transitions, features, horizon, discount, columns), chosen)
