"""A fitted tabular model, and what can be done with it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.covariates import AnyCovariates
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Columns
from mtirl_algos.data.names import Names
from mtirl_algos.model import prediction, summary
from mtirl_algos.model.counterfactual import AnyWeights, Origin, changed_problem, changes, read_weights
from mtirl_algos.model.estimates import Estimates, Members, Name
from mtirl_algos.model.modes import adapt_modes, fit_modes, modes_table
from mtirl_algos.model.problem import AnyDemonstrations, AnyFeatures, AnyTransitions, Problem
from mtirl_algos.model.settings import Settings
from mtirl_algos.model.simulation import redirected, simulated_table, starts_of
from mtirl_algos.model.switching import mode_names
from mtirl_algos.model.training import find_starts
from mtirl_algos.tabular import adapt_tasks, fit_mixture, fit_tasks
from mtirl_algos.tabular.goals import infinite_values
from mtirl_algos.tabular.inference.mixture import shares_of
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError, check_count


@dataclass(frozen=True, eq=False, repr=False)
class Model(Estimates):
    """What `fit` and `load_model` return: a reward for each task or, if you asked for them, each cluster or mode.

    Read `weights`, `converged` and `outliers`. `population_table`, `weights_table`, `differences_table` and `contrast`
    add standard errors, and `reward` and `policy` give arrays. `score`, `predict` and `adapt` take new demonstrations,
    `simulate` makes some, and `counterfactual` changes the world.

    Attributes:
        tasks: the names of the tasks, clusters or modes.
        settings: how it was fitted.
        shares: each cluster's share of the episodes or tasks, or each mode's share of the decisions.
        memberships: shape (episodes, clusters) or (decisions, modes). A model that was loaded has none.
        discount_lead: if the evidence chose between two discounts, by how many nats it beat the other.
        discount_interval: under ``discount="auto"``, the estimate and its 95 % interval.
        switching: under modes, each task's log odds of each switch, with its own ``weights`` and ``weights_table``.
    """

    # For a counterfactual, what it was made from.
    origin: Origin | None = None

    def __repr__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    def read(self, demonstrations: AnyDemonstrations, columns: Columns = None) -> Demonstrations:
        """The model's tasks keep their numbers, and any others follow."""
        return self.problem.read(demonstrations, columns, self.subjects if self.settings.clusters is None else None)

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

    @progress_bar("Scoring")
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
        if np.isinf(table["log_likelihood"]).any():
            raise infinite_values()
        new = prediction.unseen(self, data)[np.unique(data.episodes.task)]
        return table.assign(new=new) if new.any() else table

    @progress_bar("Predicting")
    def predict(
        self, demonstrations: AnyDemonstrations, columns: Columns = None, *, covariates: AnyCovariates | None = None
    ) -> pd.DataFrame:
        """Give the probability of every action at each of these decisions.

        For a new task, or under clusters or modes, that is a mean over rewards, weighed by earlier decisions alone.

        Args:
            demonstrations: in any form that `fit` takes.
            columns: your own column names.
            covariates: the new tasks', if the table that the model was fitted with lacks them.

        Returns:
            ``task, episode, step, state, action`` and any ``goal``, and then a column named after each action.

        Raises:
            InputError: as `score` does.
        """
        read = self.read(demonstrations, columns)
        return prediction.predictions(self.ready_for(read, covariates, columns), read)

    @progress_bar("Finding the modes")
    def modes_table(
        self,
        demonstrations: AnyDemonstrations | None = None,
        columns: Columns = None,
        *,
        covariates: AnyCovariates | None = None,
    ) -> pd.DataFrame:
        """List each decision's probability of each mode, given its whole episode.

        Args:
            demonstrations: in any form that `fit` takes. By default, the training data.
            columns: your own column names.
            covariates: the new tasks', if the table that the model was fitted with lacks them.

        Returns:
            ``task, episode, step, mode, probability``.

        Raises:
            InputError: if the model has no modes, or was loaded and is given no demonstrations.
        """
        if not self.switching:
            raise InputError(f"This model has no modes. Fit it with {keyword('modes', 'auto')}.")
        if (read := self.training if demonstrations is None else self.read(demonstrations, columns)) is None:
            raise InputError("A loaded model has no training data. Give the demonstrations.")
        return modes_table(self.ready_for(read, covariates, columns), read)

    @progress_bar("Simulating")
    def simulate(
        self,
        n_episodes: int | None = None,
        task: Name | None = None,
        length: int | None = None,
        seed: int = 0,
        *,
        start: Name | None = None,
        goal: Name | None = None,
    ) -> pd.DataFrame:
        """Simulate demonstrations, which begin as each task's own did in the training data.

        Args:
            n_episodes: for each task. By default, as many as it had.
            task: only this one, at its estimate. Without it, a population's weights are drawn from their posteriors,
                since the estimates vary less than the tasks do. A large panel's are drawn from its population.
            length: the most steps in an episode. By default, as in the training data.
            seed: for all draws.
            start: a first state for all episodes.
            goal: a goal for all episodes, if they have goals. It need not occur in the training data.

        Returns:
            ``task, episode, step, state, action`` and any ``goal``, ready for `fit`.

        Raises:
            InputError: if a name is unknown, the goal is out of reach, the length is past the horizon, or there would
                be over 10⁸ decisions.
        """
        rng = np.random.default_rng(check_count("seed", seed, 0))
        starts = starts_of(self, _chosen(self.subjects, task), n_episodes, length, rng)
        starts, weights = redirected(self, starts, start, goal), self.fit.weights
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

    @progress_bar("Planning")
    def changes_table(self, task: Name | None = None, length: int | None = None) -> pd.DataFrame:
        """Compare a counterfactual with the model that it was made from, over episodes that begin as the data's did.

        The quantities are each action's ``share`` of the decisions, the ``decisions`` in an episode, and its ``value``:
        the soft value of its first state. They are exact expectations.

        Args:
            task: only this one's episodes. Under modes it is needed, and names a mode that all episodes keep to.
            length: the most steps in an episode. By default, as in the training data.

        Returns:
            ``quantity, action, before, after, change``, and the change's ``std_error, low, high``.

        Raises:
            InputError: unless `counterfactual` returned this model.
        """
        if self.origin is None:
            raise InputError("Only a counterfactual has changes. Call counterfactual() on this model first.")
        return changes(self, self.origin, _chosen(self.tasks, task), length)

    @progress_bar("Adapting")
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
        """Fit new tasks under this model's prior, which stays as it is. Under modes, only their switching is fitted.

        Args:
            demonstrations: in any form that `fit` takes.
            estimate: the posterior's ``"mean"``, which is the default, or its ``"mode"``.
            columns: your own column names.
            seed: for the posterior mean.
            transitions: the new tasks' own, in any form that `fit` takes. By default, the model's.
            features: the new tasks' own features. By default, the model's.
            covariates: the new tasks', if the table that the model was fitted with lacks them.

        Returns:
            A model of the new tasks.

        Raises:
            InputError: as `fit` does.
        """
        inputs = self.problem.for_new_tasks(demonstrations, transitions, features, columns, covariates=covariates)
        return fit_model(*inputs, self.adapting(estimate, seed), self)

    def adapting(self, estimate: str | None, seed: int) -> Settings:
        """The settings of an adaptation. A flat prior has no posterior mean."""
        if self.origin:
            raise InputError("A counterfactual has no population to adapt under. Use the model that it was made from.")
        estimate = estimate or ("mode" if self.fit.prior.flat else "mean")
        modes = len(self.tasks) if self.switching else None
        return self.settings.instead(method="adapt", estimate=estimate, seed=seed, modes=modes)


def _chosen(tasks: Names, task: Name | None) -> IntArray:
    return np.arange(len(tasks)) if task is None else np.array([tasks.number(task, "task")])


@progress_bar("Fitting")
def fit_model(problem: Problem, training: Demonstrations, settings: Settings, base: Model | None = None) -> Model:
    """Fit checked inputs. `base` gives ``adapt`` its prior, or any other method a joint fit to start from."""
    rng, covariates = np.random.default_rng(settings.seed), problem.covariates_of(training.tasks)
    options = settings.method, settings.strength, settings.estimate
    if settings.is_mixture and problem.features.tasks:
        kind = "Clusters ignore the tasks" if settings.modes is None else "All tasks share the modes"
        raise InputError(f"{kind}, so they need one set of transitions and features for all.")
    if settings.objective != "likelihood" and problem.history and problem.history.length:
        raise InputError("Feature matching would take a history's luck for preference. Use the objective likelihood.")
    if settings.clusters is not None:
        return _fit_clusters(problem, training, settings, rng)
    starts = find_starts(problem, training, training.episodes.task)
    if settings.modes is not None:
        adapting = settings.method == "adapt" and base
        found = adapt_modes(problem, training, adapting) if adapting else fit_modes(problem, training, settings, rng)
        names, shares = mode_names(len(found.fit.weights)), shares_of(found.memberships)
        return Model(
            problem, names, settings=settings, shares=shares, training=training, starts=starts, **found._asdict()
        )
    objective = problem.objective(training, settings.objective)
    if settings.method == "adapt" and base:
        prior = base.fit.prior.given(covariates)
        result = adapt_tasks(objective, prior, settings.estimate, rng, widen=settings.strength == "auto")
        shift = None if base.fit.shift is None else np.tile(base.fit.shift.mean(axis=0), (objective.n_tasks, 1))
        result = replace(result, prior=base.fit.prior, shift=shift)
    else:
        result = fit_tasks(objective, *options, rng, base.fit if base else None, covariates)
    return Model(problem, training.tasks, result, settings, training=training, starts=starts)


def _fit_clusters(problem: Problem, training: Demonstrations, settings: Settings, rng: np.random.Generator) -> Model:
    if problem.covariates:
        raise InputError("Covariates move the mean that tasks share, and clusters have none. Give one or the other.")
    assert settings.clusters is not None
    whole, data = settings.cluster_by == "task", training.among_active()
    unit = data.episodes.task if whole else np.arange(len(data.episodes))
    options = settings.method, settings.strength, settings.estimate
    mixture = fit_mixture(problem.likelihoods(data, unit), settings.clusters, rng, *options)
    clusters = Names([f"cluster_{number + 1}" for number in range(len(mixture.shares))])
    memberships, members = mixture.memberships[unit], Members(data.tasks, mixture.memberships) if whole else None
    starts = find_starts(problem, training, memberships.argmax(axis=1))
    return Model(
        problem, clusters, mixture.fit, settings, mixture.shares, training, memberships, members, starts=starts
    )
