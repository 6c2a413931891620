"""A fitted tabular model: the user's names on top of the engine's arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Columns, Domain
from mtirl_algos.data.names import Names
from mtirl_algos.model.problem import AnyDemonstrations, AnyFeatures, AnyTransitions, Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.tabular import (
    Features,
    Fit,
    Uncertainty,
    adapt_tasks,
    fit_mixture,
    fit_tasks,
    gather_evidence,
    soft_policy,
)
from mtirl_algos.tabular.inference.laplace import DynamicsError
from mtirl_algos.tabular.inference.mixture import episode_scores
from mtirl_algos.tabular.inference.uncertainty import DEFAULT_MAX_FEATURES
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError

Z_95 = 1.959964
Name = str | int


class Interval(NamedTuple):
    """An estimate with its 95 % interval, which is infinite where the data do not identify it."""

    estimate: float
    std_error: float
    low: float
    high: float

    @classmethod
    def around(cls, estimate: Any, std_error: Any) -> Interval:
        return cls(estimate, std_error, estimate - Z_95 * std_error, estimate + Z_95 * std_error)


@dataclass(frozen=True, eq=False)
class Model:
    """What `fit` and `load_model` return. Under ``clusters``, the tasks are the clusters.

    Read `weights`, `converged` and `outliers`. `weights_table`, `differences_table` and `contrast` add standard errors,
    `reward` and `policy` give arrays, and `score` and `adapt` take new demonstrations.

    Args:
        problem: each task's dynamics and features.
        tasks: their names.
        fit: the weights and the prior, as arrays.
        settings: how it was fitted.
        shares: for a mixture, each cluster's share of the episodes.
        training: the demonstrations. A model that was loaded from a file has none, and no `memberships`.
        memberships: for a mixture, shape (episodes, clusters).
        discount_lead: if the evidence chose the discount, by how many nats it beat the other.
    """

    problem: Problem
    tasks: Names
    fit: Fit
    settings: Settings
    shares: FloatArray | None = None
    training: Demonstrations | None = None
    memberships: FloatArray | None = None
    discount_lead: float | None = None

    @property
    def domain(self) -> Domain:
        """The ``mdp`` and the names of its ``states`` and ``actions``, if all tasks have the same."""
        return self.problem.domains.only("Ask for one task's, with domain_of(task).")

    @property
    def features(self) -> Features:
        return self.problem.features.only("Ask for one task's, with features_of(task).")

    @property
    def feature_names(self) -> Names:
        return self.problem.feature_names

    def domain_of(self, task: Name | None = None) -> Domain:
        """Look up one task's dynamics.

        Args:
            task: its name. A model of one task needs none.

        Returns:
            Its ``mdp``, and the names of its ``states`` and ``actions``.
        """
        return self.problem.domains.of(self.tasks[self.task_number(task)])

    def features_of(self, task: Name | None = None) -> Features:
        return self.problem.features.of(self.tasks[self.task_number(task)])

    @property
    def outliers(self) -> list[str]:
        """The tasks that clearly differ from the population, and so were not shrunk toward it."""
        return list(self.tasks.take(self.fit.outliers))

    @property
    def converged(self) -> bool:
        return self.fit.converged

    @property
    def weights(self) -> pd.DataFrame:
        """A row for each task and a column for each feature."""
        return pd.DataFrame(self.fit.weights, pd.Index(list(self.tasks), name="task"), list(self.feature_names))

    def task_number(self, task: Name | None = None) -> int:
        return 0 if task is None and len(self.tasks) == 1 else self.tasks.number(task, "task")

    def reward(self, task: Name | None = None) -> FloatArray:
        """Compute a task's reward.

        Args:
            task: its name. A model of one task needs none.

        Returns:
            Shape (S,) or (S, A), in the order of its domain's ``states`` and ``actions``.
        """
        return self.features_of(task).reward(self.fit.weights[self.task_number(task)])

    def policy(self, task: Name | None = None) -> FloatArray:
        """Compute a task's soft policy.

        Args:
            task: its name. A model of one task needs none.

        Returns:
            Each action's probability: shape (S, A), or (H, S, A) with a horizon.
        """
        return soft_policy(self.domain_of(task).mdp, self.reward(task))

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if self.settings.objective != "likelihood":
            raise InputError("Standard errors need a fit by likelihood.")
        if not self.fit.groups:
            raise InputError("This model was first saved in format version 1, without standard errors. Fit it again.")
        observed = self.problem.domains.values[0].observed
        return Uncertainty(self.fit, DynamicsError(observed.moves.sum(axis=1), observed.absent) if observed else None)

    def wants_errors(self, std_errors: bool | None = None) -> bool:
        """None asks for standard errors only where they are cheap."""
        cheap = len(self.feature_names) <= DEFAULT_MAX_FEATURES and self.settings.objective == "likelihood"
        return cheap and bool(self.fit.groups) if std_errors is None else std_errors

    def weights_table(self, std_errors: bool | None = None) -> pd.DataFrame:
        """List every weight with its standard error.

        Args:
            std_errors: whether to compute them. By default, for up to 300 features.

        Returns:
            ``task, feature, weight, std_error``. An error is infinite if not identified, and NaN if not computed.
        """
        errors = self.uncertainty.errors.absolute.ravel() if self.wants_errors(std_errors) else np.nan
        return self._long().assign(weight=self.fit.weights.ravel(), std_error=errors)

    def differences_table(self) -> pd.DataFrame:
        """Each weight less the mean of its group: the weights that the data compare but cannot place.

        A group is named after its first feature. Weights that are in no group have no row.

        Returns:
            ``task, feature, group, difference, std_error, low, high``.
        """
        errors = self.uncertainty.errors
        group = pd.Categorical.from_codes(errors.group.ravel(), list(self.feature_names))
        _, error, low, high = Interval.around(errors.difference.ravel(), errors.relative.ravel())
        table = self._long().assign(
            group=group, difference=errors.difference.ravel(), std_error=error, low=low, high=high
        )
        return table[np.isfinite(error) & np.isinf(errors.absolute.ravel())].reset_index(drop=True)

    def clusters_table(self) -> pd.DataFrame:
        """List each episode's membership of each cluster.

        Returns:
            ``task, episode, cluster, probability``.

        Raises:
            InputError: unless the model was just fitted with clusters.
        """
        if self.memberships is None or self.training is None:
            raise InputError("Only a model that was just fitted with clusters has memberships.")
        episode, cluster = np.indices(self.memberships.shape).reshape(2, -1)
        task = pd.Categorical.from_codes(self.training.episodes.task[episode], list(self.training.tasks))
        table = pd.DataFrame({"task": task, "episode": self.training.episode_names[episode]})
        return table.assign(cluster=np.array(list(self.tasks))[cluster], probability=self.memberships.ravel())

    def contrast(
        self, feature: Name, other: Name | None = None, *, task: Name | None = None, other_task: Name | None = None
    ) -> Interval:
        """Estimate a weight, or its difference from another feature's, from another task's, or both.

        Args:
            feature: the weight's name.
            other: a feature whose weight is subtracted.
            task: the task's name. A model of one task needs none.
            other_task: a task in which the same quantity is subtracted.

        Returns:
            ``estimate``, ``std_error``, and the 95 % interval from ``low`` to ``high``.

        Raises:
            InputError: if a name is unknown, or the fit has no standard errors.
        """
        vector = np.zeros(len(self.feature_names))
        vector[self.feature_names.number(feature, "feature")] += 1
        if other is not None:
            vector[self.feature_names.number(other, "feature")] -= 1
        terms = {self.task_number(task): vector}
        if other_task is not None:
            number = self.task_number(other_task)
            terms[number] = terms.get(number, 0) - vector
        estimate = float(sum(self.fit.weights[number] @ term for number, term in terms.items()))
        return Interval.around(estimate, self.uncertainty.std_error(terms))

    def read(self, demonstrations: AnyDemonstrations, columns: Columns = None) -> Demonstrations:
        """Read demonstrations of this model's tasks. A mixture takes any task."""
        return self.problem.read(demonstrations, columns, self.tasks if self.shares is None else None)

    def log_likelihoods(self, data: Demonstrations) -> FloatArray:
        """Each episode's log-likelihood, in nats. A mixture weighs the clusters anew for every episode."""
        scores = self.problem.log_novelty(data)
        for features, numbers, episodes in self.problem.parts(data):
            statistics = gather_evidence(features, episodes.apart())
            if self.shares is None:
                scores[numbers] += statistics.scores(self.fit.weights, episodes.task)
            else:
                scores[numbers] += logsumexp(episode_scores(statistics, self.fit.weights, self.shares), axis=1)
        return scores

    def score(self, demonstrations: AnyDemonstrations, columns: Columns = None) -> pd.DataFrame:
        """Score decisions by the model's own tasks.

        Args:
            demonstrations: in any form that `fit` takes.
            columns: your own column names.

        Returns:
            By task: the number of ``decisions``, and their mean ``log_likelihood`` in nats.

        Raises:
            InputError: if they name an unknown task, or contradict the dynamics.
        """
        read = self.read(demonstrations, columns)
        return per_decision(read, log_likelihood=self.log_likelihoods(read))

    def adapt(
        self,
        demonstrations: AnyDemonstrations,
        estimate: str | None = None,
        columns: Columns = None,
        seed: int = 0,
        *,
        transitions: AnyTransitions | None = None,
        features: AnyFeatures | None = None,
    ) -> Model:
        """Fit new tasks under this model's prior, which stays as it is.

        Args:
            demonstrations: in any form that `fit` takes.
            estimate: the posterior's ``"mean"``, which is the default, or its ``"mode"``.
            columns: your own column names.
            seed: for the posterior mean.
            transitions: the new tasks' own, in any form that `fit` takes. By default, the model's.
            features: the same.

        Returns:
            A model of the new tasks.

        Raises:
            InputError: as `fit` does.
        """
        inputs = self.problem.for_new_tasks(demonstrations, transitions, features, columns)
        return fit_model(*inputs, self.adapting(estimate, seed), self.fit)

    def adapting(self, estimate: str | None, seed: int) -> Settings:
        """The settings of an adaptation. A flat prior has no posterior mean."""
        estimate = estimate or ("mode" if self.fit.prior.flat else "mean")
        return replace(self.settings, method="adapt", estimate=estimate, clusters=None, seed=seed)

    def _long(self) -> pd.DataFrame:
        task, feature = np.indices(self.fit.weights.shape).reshape(2, -1)
        named = {"task": (task, list(self.tasks)), "feature": (feature, list(self.feature_names))}
        return pd.DataFrame({name: pd.Categorical.from_codes(*column) for name, column in named.items()})


def per_decision(data: Demonstrations, **scores: FloatArray) -> pd.DataFrame:
    """A table of the tasks that have decisions: how many, and each of the episodes' `scores` per decision."""
    episodes, n_tasks = data.episodes, len(data.tasks)
    decisions = episodes.sum_by_task(episodes.lengths, n_tasks).astype(np.int64)
    sums = {name: episodes.sum_by_task(values, n_tasks) for name, values in scores.items()}
    table = pd.DataFrame(sums, pd.Index(list(data.tasks), name="task")).div(decisions, axis=0)
    table.insert(0, "decisions", decisions)
    return table[decisions > 0]


def fit_model(problem: Problem, training: Demonstrations, settings: Settings, base: Fit | None = None) -> Model:
    """Fit checked inputs. `base` gives ``adapt`` its prior, or ``multitask`` the joint fit to start from."""
    rng = np.random.default_rng(settings.seed)
    options = settings.method, settings.strength, settings.estimate
    if settings.clusters is not None:
        if problem.features.tasks:
            raise InputError("Clusters ignore the tasks, so they need one set of transitions and features for all.")
        ((features, _, episodes),) = problem.parts(training)
        mixture = fit_mixture(gather_evidence(features, episodes.apart()), settings.clusters, rng, *options)
        clusters = Names([f"cluster_{number + 1}" for number in range(len(mixture.shares))])
        return Model(problem, clusters, mixture.fit, settings, mixture.shares, training, mixture.memberships)
    objective = problem.objective(training, settings.objective)
    if settings.method == "adapt" and base:
        result = adapt_tasks(objective, base.prior, settings.estimate, rng, widen=settings.strength == "auto")
        if base.shift is not None:
            result = replace(result, shift=np.tile(base.shift.mean(axis=0), (objective.n_tasks, 1)))
    else:
        result = fit_tasks(objective, *options, rng, base)
    return Model(problem, training.tasks, result, settings, training=training)
