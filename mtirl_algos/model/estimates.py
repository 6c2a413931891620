"""What a fit found, under the user's names: weights, the population, and their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.names import Names
from mtirl_algos.model.problem import Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.model.training import measure_dependence
from mtirl_algos.tabular import Features, Fit, Uncertainty, soft_policy
from mtirl_algos.tabular.behaviour import Starts
from mtirl_algos.tabular.inference.dependence import Dependence
from mtirl_algos.tabular.inference.laplace import DynamicsError
from mtirl_algos.tabular.inference.population import Terms
from mtirl_algos.tabular.inference.uncertainty import DEFAULT_MAX_FEATURES
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError

Z_95 = 1.959964
Name = str | int
type Past = Sequence[tuple[Name, Name]]


class Interval(NamedTuple):
    """An estimate with its 95 % interval, which is infinite where the data do not identify it."""

    estimate: float
    std_error: float
    low: float
    high: float

    @classmethod
    def around(cls, estimate: Any, std_error: Any) -> Interval:
        return cls(estimate, std_error, estimate - Z_95 * std_error, estimate + Z_95 * std_error)


class Members(NamedTuple):
    """Tasks that were clustered whole, and each one's probability of each cluster."""

    tasks: Names
    probabilities: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """The part of a `Model` that only reads out the fit. `Model` describes the fields that users read.

    Args:
        problem: each task's dynamics, features and covariates.
        fit: the weights and the prior, as arrays.
        training: the demonstrations. A model that was loaded has none.
        members: for a mixture of whole tasks, their names and memberships.
        starts: how the training episodes began, and how long they were.
        saved_dependence: what a loaded model's robust errors rest on.
        switch_places: for each state, its row of the switching probabilities. Rare states share one.
        missing: what not knowing each decision's mode adds to the errors, for up to 300 features.
    """

    problem: Problem
    tasks: Names
    fit: Fit
    settings: Settings
    shares: FloatArray | None = None
    training: Demonstrations | None = None
    memberships: FloatArray | None = None
    members: Members | None = None
    discount_lead: float | None = None
    discount_interval: Interval | None = None
    starts: Starts | None = None
    saved_dependence: Dependence | None = None
    switching: Estimates | None = None
    switch_places: IntArray | None = None
    missing: FloatArray | None = None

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
        """Whether every optimum was reached, and every posterior mean's Monte Carlo error is small."""
        return self.fit.converged and (self.switching is None or self.switching.converged)

    @property
    def weights(self) -> pd.DataFrame:
        """A row for each task and a column for each feature."""
        return pd.DataFrame(self.fit.weights, pd.Index(list(self.tasks), name="task"), list(self.feature_names))

    def task_number(self, task: Name | None = None) -> int:
        return 0 if task is None and len(self.tasks) == 1 else self.tasks.number(task, "task")

    @property
    def subjects(self) -> Names:
        """The tasks whose episodes `starts` has. Under modes they are the data's, and not the rewards."""
        return self.switching.tasks if self.switching else self.tasks

    def reward(self, task: Name | None = None, *, past: Past = ()) -> FloatArray:
        """Compute a task's reward.

        Args:
            task: its name. A model of one task needs none.
            past: under ``history``, the (state, action) pairs that came before, oldest first.

        Returns:
            Shape (S,) or (S, A), in the order of its domain's ``states`` and ``actions``. If the features depend on the
            step, (H, S, A).
        """
        return self._folded(self.features_of(task).reward(self.fit.weights[self.task_number(task)]), task, past)

    def policy(self, task: Name | None = None, *, goal: Name | None = None, past: Past = ()) -> FloatArray:
        """Compute a task's soft policy.

        Args:
            task: its name. A model of one task needs none.
            goal: the state to head for, if episodes have goals. Where it is out of reach, the policy is zero.
            past: under ``history``, the (state, action) pairs that came before, oldest first.

        Returns:
            Each action's probability: shape (S, A), or (H, S, A) with a horizon.
        """
        features, domain = self.features_of(task), self.domain_of(task)
        if domain.mdp.goals != (goal is not None):
            raise InputError("Give a goal." if domain.mdp.goals else "This model was fitted without goals.")
        if goal is not None:
            features = features.toward(domain.states.number(goal, "goal"))
        policy = soft_policy(features.mdp, features.reward(self.fit.weights[self.task_number(task)]))
        return self._folded(policy, task, past)

    def _folded(self, table: FloatArray, task: Name | None, past: Past) -> FloatArray:
        """From a row for each unfolded state to one for each of the user's, when it is reached after `past`."""
        if not (history := self.problem.history):
            return table
        domain = self.domain_of(task)
        steps = [
            (domain.states.number(state, "state"), domain.actions.number(action, "action")) for state, action in past
        ]
        contexts = history.after(steps)
        return table[
            ..., history.unfolded(contexts, np.arange(history.steps)[:, None]) if history.steps else contexts, :
        ]

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if self.settings.objective != "likelihood":
            raise InputError("Standard errors need a fit by likelihood.")
        if not self.fit.groups:
            raise InputError(
                "This model has no standard errors: it is a counterfactual, or was first saved in format version 1. "
                "Use the model that it came from, or fit it again."
            )
        observed = self.problem.domains.values[0].observed
        dynamics = DynamicsError(observed.moves.sum(axis=1), observed.absent) if observed else None
        return Uncertainty(self.fit, dynamics, self.dependence, self.missing)

    @cached_property
    def dependence(self) -> Dependence | None:
        """What makes the errors robust. None if they are classical."""
        if self.settings.errors == "classical" or self.switching or not self.wants_errors():
            return None
        if self.training is None or self.starts is None:
            return self.saved_dependence
        return measure_dependence(self.problem, self.training, self.fit, self.starts.task, self.pooled)

    @property
    def pooled(self) -> bool:
        """Whether one reward was fitted to all the data."""
        method = self.settings.method
        return self.shares is None and (method == "joint" or (method == "multitask" and len(self.tasks) == 1))

    @property
    def has_population(self) -> bool:
        return self.shares is None and self.fit.population is not None

    def wants_errors(self, std_errors: bool | None = None) -> bool:
        """None asks for standard errors only where they are cheap."""
        cheap = len(self.feature_names) <= DEFAULT_MAX_FEATURES and self.settings.objective == "likelihood"
        return cheap and bool(self.fit.groups) if std_errors is None else std_errors

    @progress_bar("Finding standard errors")
    def weights_table(self, std_errors: bool | None = None) -> pd.DataFrame:
        """List every weight with its standard error.

        Args:
            std_errors: whether to compute them. By default, for up to 300 features.

        Returns:
            ``task, feature, weight, std_error``. An error is infinite if not identified, and NaN if not computed.
        """
        errors = self.uncertainty.errors.absolute.ravel() if self.wants_errors(std_errors) else np.nan
        return self._long().assign(weight=self.fit.weights.ravel(), std_error=errors)

    @progress_bar("Finding standard errors")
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

    @progress_bar("Finding standard errors")
    def population_table(self, centred: bool = False) -> pd.DataFrame:
        """List each feature's mean over the population, each covariate's slope, and the spread that is left.

        The term ``mean`` is for a task with the training tasks' mean of each numeric covariate, and the first level of
        each other. A slope is named after its covariate and is per unit of it, or is ``name[level]`` and is that
        level less the first. ``sd`` is the standard deviation between tasks. One reward for all has only ``mean``.
        Under modes, the features are the log odds of each switch.

        Args:
            centred: give a weight that is identified only against others, as state features are, less their mean.
                Otherwise its errors are infinite.

        Returns:
            ``feature, term, estimate, std_error, low, high``, with 95 % intervals.

        Raises:
            InputError: if the tasks were not fitted around a mean that they share, or the fit has no standard errors.
        """
        if self.switching:
            return self.switching.population_table(centred)
        errors = self.uncertainty
        if self.pooled:
            found, names = errors.errors, ["mean"]
            shifted = np.isinf(found.absolute[0]) & np.isfinite(found.relative[0])
            parts = (found.difference, self.fit.weights), (found.relative, found.absolute)
            interval = Interval.around(*(np.where(shifted, *pair)[:1] for pair in parts))
            terms, raw = Terms(np.array(interval), shifted), self.fit.weights[:1]
        elif self.has_population:
            terms, prior, covariates = errors.population, self.fit.prior, self.problem.covariates
            names = ["mean", *(covariates.terms if covariates else []), "sd"]
            raw = np.vstack([prior.mean, *([] if prior.slopes is None else prior.slopes), terms.values[0, -1]])
        else:
            raise InputError(
                f"Only a fit with {keyword('method', 'multitask')}, a prior and no clusters has a population."
            )
        open_ = np.broadcast_arrays(raw, np.inf, np.where(np.array(names) == "sd", 0, -np.inf)[:, None], np.inf)
        columns = np.where(terms.centred & (not centred), open_, terms.values)
        table = pd.MultiIndex.from_product([list(self.feature_names), names], names=["feature", "term"]).to_frame(False)
        return table.assign(**{name: part.T.ravel() for name, part in zip(Interval._fields, columns, strict=True)})

    def clusters_table(self) -> pd.DataFrame:
        """List each episode's membership of each cluster.

        Returns:
            ``task, episode, cluster, probability``.

        Raises:
            InputError: unless the model was just fitted with clusters.
        """
        if self.memberships is None or self.training is None or self.switching:
            raise InputError("Only a model that was just fitted with clusters has memberships.")
        episode, cluster = np.indices(self.memberships.shape).reshape(2, -1)
        task = pd.Categorical.from_codes(self.training.episodes.task[episode], list(self.training.tasks))
        table = pd.DataFrame({"task": task, "episode": self.training.episode_names[episode]})
        return table.assign(cluster=np.array(list(self.tasks))[cluster], probability=self.memberships.ravel())

    @progress_bar("Finding standard errors")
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

    def _long(self) -> pd.DataFrame:
        task, feature = np.indices(self.fit.weights.shape).reshape(2, -1)
        named = {"task": (task, list(self.tasks)), "feature": (feature, list(self.feature_names))}
        return pd.DataFrame({name: pd.Categorical.from_codes(*column) for name, column in named.items()})
