"""A fitted tabular model, and what can be done with it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.data.covariates import AnyCovariates
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Columns
from mtirl_algos.data.names import Names
from mtirl_algos.model import prediction, summary
from mtirl_algos.model.counterfactual import AnyWeights, Origin, changed_problem, changes, read_weights
from mtirl_algos.model.estimates import Estimates, Members, Name
from mtirl_algos.model.problem import AnyDemonstrations, AnyFeatures, AnyTransitions, Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.model.simulation import simulated_table, starts_of
from mtirl_algos.model.training import find_starts
from mtirl_algos.tabular import Fit, adapt_tasks, fit_mixture, fit_tasks, gather_evidence
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError, check_count


@dataclass(frozen=True, eq=False, repr=False)
class Model(Estimates):
    """What `fit` and `load_model` return. Under ``clusters``, the tasks are the clusters.

    Read `weights`, `converged` and `outliers`. `population_table`, `weights_table`, `differences_table` and `contrast`
    add standard errors, and `reward` and `policy` give arrays. `score`, `predict` and `adapt` take new demonstrations,
    `simulate` makes some, and `counterfactual` changes the world.

    Args:
        problem: each task's dynamics, features and covariates.
        tasks: their names.
        fit: the weights and the prior, as arrays.
        settings: how it was fitted.
        shares: for a mixture, each cluster's share of the episodes, or of the tasks.
        training: the demonstrations. A model that was loaded from a file has none, and no `memberships`.
        memberships: for a mixture, shape (episodes, clusters).
        members: for a mixture of whole tasks, their names and memberships.
        discount_lead: if the evidence chose between two discounts, by how many nats it beat the other.
        discount_interval: under ``discount="auto"``, the estimate and its 95 % interval.
        starts: how the training episodes began, and how long they were.
        saved_dependence: what a loaded model's robust errors rest on.
        origin: for a counterfactual, what it was made from.
    """

    origin: Origin | None = None

    def __repr__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    def read(self, demonstrations: AnyDemonstrations, columns: Columns = None) -> Demonstrations:
        """The model's tasks keep their numbers, and any others follow."""
        return self.problem.read(demonstrations, columns, self.tasks if self.shares is None else None)

    def ready_for(self, data: Demonstrations, covariates: AnyCovariates | None, columns: Columns) -> Model:
        """With the covariates of the data's new tasks, once it is checked that it can say something about those."""
        new = data.tasks.take(np.flatnonzero(prediction.unseen(self, data)))
        if len(new) and self.shares is None and (self.origin or (self.fit.prior.flat and not self.pooled)):
            cause = "a counterfactual" if self.origin else f"a fit with {keyword('strength', 0)}"
            raise InputError(f"The model has not seen the task {new.listing()}, and {cause} has no population for it.")
        problem = self.problem.knowing(covariates, columns, new)
        return self if covariates is None else replace(self, problem=problem)

    def log_likelihoods(self, data: Demonstrations) -> FloatArray:
        """Each episode's log-likelihood, in nats."""
        return prediction.log_likelihoods(self, data)

    def score(
        self, demonstrations: AnyDemonstrations, columns: Columns = None, *, covariates: AnyCovariates | None = None
    ) -> pd.DataFrame:
        """Score decisions under each task's weights or, for a new task, by their mean likelihood over the population.

        Args:
            demonstrations: in any form that `fit` takes.
            columns: your own column names.
            covariates: the new tasks', if the table that the model was fitted with lacks them.

        Returns:
            By task: the number of ``decisions``, and their mean ``log_likelihood`` in nats. If there are new tasks, a
            column ``new`` marks them.

        Raises:
            InputError: if they contradict the dynamics, or a new task lacks its covariates.
        """
        read = self.read(demonstrations, columns)
        return self.ready_for(read, covariates, columns).scores_table(read)

    def scores_table(self, data: Demonstrations) -> pd.DataFrame:
        table = prediction.per_decision(data, log_likelihood=self.log_likelihoods(data))
        new = prediction.unseen(self, data)[np.unique(data.episodes.task)]
        return table.assign(new=new) if new.any() else table

    def predict(
        self, demonstrations: AnyDemonstrations, columns: Columns = None, *, covariates: AnyCovariates | None = None
    ) -> pd.DataFrame:
        """Give the probability of every action at each of these decisions.

        For a new task, or under clusters, that is a mean over rewards, weighed by the earlier decisions alone.

        Args:
            demonstrations: in any form that `fit` takes.
            columns: your own column names.
            covariates: the new tasks', if the table that the model was fitted with lacks them.

        Returns:
            ``task, episode, step, state, action``, in that order of rows, and a column named after each action.

        Raises:
            InputError: as `score` does.
        """
        read = self.read(demonstrations, columns)
        return prediction.predictions(self.ready_for(read, covariates, columns), read)

    def simulate(
        self, n_episodes: int | None = None, task: Name | None = None, length: int | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Make up demonstrations, which begin as each task's own did in the training data.

        Args:
            n_episodes: for each task. By default, as many as it had.
            task: only this one, at its estimate. Without it, a population's weights are drawn from their posteriors,
                since the estimates vary less than the tasks do. A large panel's are drawn from its population.
            length: the most steps in an episode. By default, as in the training data.
            seed: for all draws.

        Returns:
            ``task, episode, step, state, action``, ready for `fit`.

        Raises:
            InputError: if the task is unknown, the length is past the horizon, or there would be over 10⁸ decisions.
        """
        rng = np.random.default_rng(check_count("seed", seed, 0))
        starts, weights = starts_of(self, self._chosen(task), n_episodes, length, rng), self.fit.weights
        base, reweigh = self.origin or Origin(self, lambda weights: weights)
        if task is None and base.has_population:
            weights = reweigh(base.fit.draw_weights(rng))
        return simulated_table(self, weights, starts, rng)

    def counterfactual(
        self,
        transitions: AnyTransitions | None = None,
        features: AnyFeatures | None = None,
        weights: AnyWeights | None = None,
        columns: Columns = None,
    ) -> Model:
        """Put the same tasks in a changed world. Its `changes_table` says what that does.

        Args:
            transitions: other dynamics over the same states and actions, in any form that `fit` takes.
            features: other values of the same features.
            weights: a mapping from feature to its new weight, to one for each task, or to a function of the old
                ones, as in ``{"cost": lambda cost: 2 * cost}``. Or a table like `weights` or ``weights.csv``, or an
                array. A number counts as exact, while a function carries the old weight's uncertainty along.
            columns: your own column names.

        Returns:
            A model with those replaced, which plans, predicts and simulates.

        Raises:
            InputError: if a name is unknown, or a shape differs from the model's.
        """
        problem, last = changed_problem(self, transitions, features, columns), read_weights(self, weights)
        base, first = self.origin or Origin(self, lambda weights: weights)
        fit = replace(self.fit, weights=last(self.fit.weights), groups=[])
        return replace(self, problem=problem, fit=fit, training=None, origin=Origin(base, lambda old: last(first(old))))

    def changes_table(self, task: Name | None = None, length: int | None = None) -> pd.DataFrame:
        """Compare a counterfactual with the model that it was made from, over episodes that begin as the data's did.

        The quantities are each action's ``share`` of the decisions, the ``decisions`` in an episode, and its ``value``:
        the soft value of its first state. They are exact expectations.

        Args:
            task: only this one's episodes.
            length: the most steps in an episode. By default, as in the training data.

        Returns:
            ``quantity, action, before, after, change``, and the change's ``std_error, low, high``.

        Raises:
            InputError: unless `counterfactual` returned this model.
        """
        if self.origin is None:
            raise InputError("Only a counterfactual has changes. Call counterfactual() on this model first.")
        return changes(self, self.origin, self._chosen(task), length)

    def _chosen(self, task: Name | None) -> IntArray:
        return np.arange(len(self.tasks)) if task is None else np.array([self.task_number(task)])

    def adapt(
        self,
        demonstrations: AnyDemonstrations,
        estimate: str | None = None,
        columns: Columns = None,
        seed: int = 0,
        *,
        transitions: AnyTransitions | None = None,
        features: AnyFeatures | None = None,
        covariates: AnyCovariates | None = None,
    ) -> Model:
        """Fit new tasks under this model's prior, which stays as it is.

        Args:
            demonstrations: in any form that `fit` takes.
            estimate: the posterior's ``"mean"``, which is the default, or its ``"mode"``.
            columns: your own column names.
            seed: for the posterior mean.
            transitions: the new tasks' own, in any form that `fit` takes. By default, the model's.
            features: the same.
            covariates: the new tasks', if the table that the model was fitted with lacks them.

        Returns:
            A model of the new tasks.

        Raises:
            InputError: as `fit` does.
        """
        inputs = self.problem.for_new_tasks(demonstrations, transitions, features, columns, covariates=covariates)
        return fit_model(*inputs, self.adapting(estimate, seed), self.fit)

    def adapting(self, estimate: str | None, seed: int) -> Settings:
        """The settings of an adaptation. A flat prior has no posterior mean."""
        if self.origin:
            raise InputError("A counterfactual has no population to adapt under. Use the model that it was made from.")
        estimate = estimate or ("mode" if self.fit.prior.flat else "mean")
        return self.settings.instead(method="adapt", estimate=estimate, seed=seed)


def fit_model(problem: Problem, training: Demonstrations, settings: Settings, base: Fit | None = None) -> Model:
    """Fit checked inputs. `base` gives ``adapt`` its prior, or ``multitask`` the joint fit to start from."""
    rng, covariates = np.random.default_rng(settings.seed), problem.covariates_of(training.tasks)
    options = settings.method, settings.strength, settings.estimate
    if settings.clusters is not None:
        return _fit_clusters(problem, training, settings, rng)
    objective = problem.objective(training, settings.objective)
    if settings.method == "adapt" and base:
        prior = base.prior.given(covariates)
        result = adapt_tasks(objective, prior, settings.estimate, rng, widen=settings.strength == "auto")
        shift = None if base.shift is None else np.tile(base.shift.mean(axis=0), (objective.n_tasks, 1))
        result = replace(result, prior=base.prior, shift=shift)
    else:
        result = fit_tasks(objective, *options, rng, base, covariates)
    starts = find_starts(problem, training, training.episodes.task)
    return Model(problem, training.tasks, result, settings, training=training, starts=starts)


def _fit_clusters(problem: Problem, training: Demonstrations, settings: Settings, rng: np.random.Generator) -> Model:
    if problem.features.tasks:
        raise InputError("Clusters ignore the tasks, so they need one set of transitions and features for all.")
    if problem.covariates:
        raise InputError("Covariates move the mean that tasks share, and clusters have none. Give one or the other.")
    assert settings.clusters is not None
    whole, data = settings.cluster_by == "task", training.among_active()
    ((features, _, episodes),) = problem.parts(data)
    statistics = gather_evidence(features, episodes if whole else episodes.apart())
    mixture = fit_mixture(statistics, settings.clusters, rng, settings.method, settings.strength, settings.estimate)
    clusters = Names([f"cluster_{number + 1}" for number in range(len(mixture.shares))])
    memberships = mixture.memberships[episodes.task] if whole else mixture.memberships
    members = Members(data.tasks, mixture.memberships) if whole else None
    starts = find_starts(problem, training, memberships.argmax(axis=1))
    return Model(
        problem, clusters, mixture.fit, settings, mixture.shares, training, memberships, members, starts=starts
    )
