"""Everything that a fit is given: demonstrations, and each task's dynamics and features."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.conditional_features import PREVIOUS
from mtirl_algos.data.coordinates import read_coordinates
from mtirl_algos.data.covariates import AnyCovariates, Covariates
from mtirl_algos.data.demonstrations import Demonstrations, in_domains, in_own_names
from mtirl_algos.data.domain import Columns, Domain, read_domains
from mtirl_algos.data.episodes import AnyEpisodes
from mtirl_algos.data.estimation import estimate_domain
from mtirl_algos.data.feature_table import FeatureSource, in_order
from mtirl_algos.data.goals import NOT_A_GOAL
from mtirl_algos.data.names import Names
from mtirl_algos.data.rows import read_rows
from mtirl_algos.tabular import Features, Objective, Panel, SufficientStatistics
from mtirl_algos.tabular.episodes import UNKNOWN
from mtirl_algos.tabular.goals import gather_statistics
from mtirl_algos.tabular.history import MAX_HISTORY, History
from mtirl_algos.tabular.likelihood import Likelihoods
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.errors import InputError, check_count
from mtirl_envs.mdp import TabularMDP, check_horizon

# A fit plans thousands of times, and each plan takes every step.
MAX_FITTED_HORIZON = 100_000

type _Table = PathLike | pd.DataFrame
type AnyDemonstrations = _Table | AnyEpisodes | Mapping[str, AnyEpisodes]
type AnyTransitions = _Table | TabularMDP | gym.Env | Mapping[str, AnyTransitions]
type AnyFeatures = _Table | ArrayLike | sparse.sparray | Mapping[str, AnyFeatures]


@dataclass(frozen=True, eq=False)
class Problem:
    """Each task's dynamics and features.

    Args:
        first_step: what the training table called the first step, if it had steps.
        source: the features as they were given, if the dynamics or the histories came from the data, and may again.
        coordinates: shape (S, 2), for the report's maps.
    """

    domains: ByTask[Domain]
    features: ByTask[Features]
    feature_names: Names
    first_step: int | None = None
    source: FeatureSource | None = None
    covariates: Covariates | None = None
    coordinates: FloatArray | None = None

    @property
    def history(self) -> History | None:
        return self.features.values[0].history

    @property
    def feature_kind(self) -> str:
        """``state``, ``state-action`` or ``custom``."""
        return self.history.kind.replace("previous", "custom") if self.history else self.features.values[0].kind

    @property
    def estimated(self) -> bool:
        return self.domains.values[0].estimated

    def read(self, demonstrations: Any, columns: Columns = None, tasks: Names | None = None) -> Demonstrations:
        """`tasks` keep their numbers, and others follow."""
        return in_domains(read_rows(demonstrations, columns, tasks), self.domains, self.first_step)

    def shown(self, data: Demonstrations) -> Iterator[tuple[Features, IntArray, Panel]]:
        """For each distinct `Features`, the numbers of its episodes, and those of their decisions that it covers."""
        episodes = data.episodes
        if self.estimated:
            episodes = episodes.decisions(self.domains.only().covers(episodes))
        if len(self.features.values) == 1:
            yield self.features.only(), np.arange(len(episodes)), episodes
            return
        shown, task = np.unique(episodes.task, return_inverse=True)
        groups = episodes.groups(self.features.numbers(data.tasks.take(shown))[task])
        for features, (numbers, own) in zip(self.features.values, groups, strict=False):
            if len(numbers):
                yield features, numbers, own

    def parts(self, data: Demonstrations) -> Iterator[tuple[Features, IntArray, Panel]]:
        """`shown`, in the states that are planned in, which may hold a history."""
        return ((features, numbers, features.lift(episodes)) for features, numbers, episodes in self.shown(data))

    def log_novelty(self, data: Demonstrations) -> FloatArray:
        """For each episode, what `Domain.log_novelty` adds to the log-likelihood of the decisions that are covered."""
        episodes = data.episodes
        return np.bincount(episodes.episode, self.domains.values[0].log_novelty(episodes), len(episodes)).astype(float)

    def objective(self, data: Demonstrations, kind: str) -> Objective:
        return Objective(self._statistics(data, kind, data.episodes.task), len(data.tasks))

    def likelihoods(self, data: Demonstrations, unit: IntArray, n_units: int | None = None) -> Likelihoods:
        """Those of units of episodes. `unit` has each episode's."""
        return Likelihoods(self._statistics(data, "likelihood", unit), n_units or int(unit.max()) + 1)

    def _statistics(self, data: Demonstrations, kind: str, unit: IntArray) -> list[SufficientStatistics]:
        return [
            statistics
            for features, numbers, episodes in self.parts(data)
            for statistics in gather_statistics(features, replace(episodes, task=unit[numbers]), kind)
        ]

    def discount_is_open(self, data: Demonstrations) -> bool:
        """Whether nobody gave a discount, and some of the episodes end in a terminal state."""
        mdps = [domain.mdp for domain in self.domains.values]
        if any(mdp.discount_given or mdp.horizon or mdp.goals or not mdp.terminal.any() for mdp in mdps):
            return False
        return any(may_have_ended(features.plain, episodes).any() for features, _, episodes in self.shown(data))

    def discounted(self, discount: float) -> Problem:
        domains = self.domains.map(lambda domain: domain.discounted(discount))
        mdps = {old.mdp: new.mdp for old, new in zip(self.domains.values, domains.values, strict=True)}
        return replace(self, domains=domains, features=self.features.map(lambda old: old.on(mdps[old.plain])))

    def learned_from(
        self, train: Demonstrations, test: Demonstrations, ends: BoolArray
    ) -> tuple[Problem, Demonstrations, Demonstrations]:
        """With histories and estimated dynamics from `train` alone, and both sets of demonstrations numbered in those.

        `ends` marks the decisions of `train` that were their episodes' last before any were held out.
        """
        assert self.source is not None
        domains, episodes = self.domains, train.episodes
        if self.estimated:
            states = np.setdiff1d(np.append(episodes.state, episodes.next_state), [UNKNOWN])
            domain, actions = domains.only(), np.unique(episodes.action)
            train, test = (replace(data, episodes=_among(data.episodes, states, actions)) for data in (train, test))
            names = domain.states.take(states), domain.actions.take(actions)
            timing = domain.mdp.horizon, domain.mdp.discount
            domains = ByTask("transitions", [estimate_domain(train.episodes, *names, self.source, *timing, ends)])
        return replace(_problem(domains, self.source, train), covariates=self.covariates), train, test

    def for_new_tasks(
        self,
        demonstrations: Any,
        transitions: Any,
        features: Any,
        columns: Columns,
        horizon: int | None = None,
        discount: float | None = None,
        covariates: AnyCovariates | None = None,
    ) -> tuple[Problem, Demonstrations]:
        """Read new tasks' demonstrations, in these dynamics and features unless they bring their own."""
        rows = read_rows(demonstrations, columns)
        problem = self.replaced(transitions, features, rows.tasks, columns, horizon, discount)
        data = in_domains(rows, problem.domains, self.first_step).without_idle_tasks()
        return problem.knowing(covariates, columns, data.tasks), data

    def knowing(self, covariates: AnyCovariates | None, columns: Columns, tasks: Names) -> Problem:
        """With the covariates of these new `tasks`, if the model has any."""
        if self.covariates is None:
            if covariates is not None:
                raise InputError("This model was fitted without covariates, so it cannot use any. Leave them out.")
            return self
        known = self.covariates if covariates is None else self.covariates.extended(covariates, columns, tasks)
        known.of(tasks)
        return replace(self, covariates=known)

    def covariates_of(self, tasks: Names) -> FloatArray | None:
        return self.covariates.of(tasks) if self.covariates else None

    def replaced(
        self,
        transitions: Any,
        features: Any,
        tasks: Names,
        columns: Columns,
        horizon: int | None = None,
        discount: float | None = None,
    ) -> Problem:
        """For these `tasks`, with other transitions or features where those are given."""
        problem, like, first = replace(self, source=None), self.domains.values[0], self.features.values[0]
        if transitions is not None or features is not None:
            domains = self.domains
            if transitions is not None:
                domains = read_domains(transitions, horizon, discount, columns, tasks, like, like.mdp.goals)
                domains = domains.map(lambda domain: domain.timed_like(like))
            given = self._shared_features() if features is None else features
            source = FeatureSource.read(given, columns, tasks, self.history.length if self.history else 0)
            history = self._history_in(domains, source, features is not None)
            if history and features is None:
                own = domains.map(lambda domain: first.on(domain.mdp))
            else:
                own, names = source.on(domains, tasks, first.pairs, history, self.first_step)
                if len(names) != len(self.feature_names):
                    raise InputError(
                        f"The new task has {len(names)} features, but the sources have {len(self.feature_names)}."
                    )
                own = own.map(lambda one: in_order(one, names, self.feature_names))
            problem = replace(problem, domains=domains, features=own)
        problem.features.numbers(tasks)
        return problem

    def _history_in(self, domains: ByTask[Domain], source: FeatureSource, has_features: bool) -> History | None:
        """The model's, for other dynamics or features."""
        history, mdps = self.history, [domain.mdp for domain in domains.values]
        previous = history is not None and history.kind == "previous"
        if (source.names("step") and not (history and history.steps)) or (source.names(*PREVIOUS) and not previous):
            raise InputError("The new features name the step or the one before, and the model's do not. Fit it again.")
        if history is None:
            return None
        if any(mdp.available.shape != history.pairs.shape or history.steps not in (0, mdp.horizon) for mdp in mdps):
            raise InputError("With history or features by step, the states, actions and horizon must be the model's.")
        needed = np.concatenate([history.first_keys(mdp) for mdp in mdps]) if previous else history.keys
        new = np.setdiff1d(needed, history.keys)
        if len(new) and not (has_features and history.length == 1):
            advice = f"Give {keyword('features', ...)} too" if history.length == 1 else "That needs a history of 1"
            raise InputError(f"The new transitions have moves that the features do not name as previous. {advice}.")
        return replace(history, keys=np.union1d(history.keys, new)) if len(new) else history

    def _shared_features(self) -> Any:
        first, *others = self.features.values
        if any(other.matrix.shape != first.matrix.shape or abs(other.matrix - first.matrix).sum() for other in others):
            raise InputError(
                f"The sources differ in their features, so give the new tasks' with {keyword('features', ...)}."
            )
        return first.matrix if first.kind == "custom" else first.kind


@progress_bar("Reading")
def read_inputs(
    demonstrations: Any,
    transitions: Any,
    features: Any,
    horizon: int | None,
    discount: float | None,
    columns: Columns,
    covariates: AnyCovariates | None = None,
    history: int = 0,
    coordinates: _Table | None = None,
) -> tuple[Problem, Demonstrations]:
    """Read and check the arguments of `mtirl_algos.fit`."""
    _check_fitted_horizon(check_horizon(horizon))
    length, rows = check_count("history", history, 0, MAX_HISTORY), read_rows(demonstrations, columns)
    source = FeatureSource.read(features, columns, rows.tasks, length)
    if transitions is not None:
        domains = read_domains(transitions, horizon, discount, columns, rows.tasks, goals=rows.goal is not None)
        training = in_domains(rows, domains)
    elif rows.goal is not None:
        raise InputError(f"Episodes with a goal column need {keyword('transitions', ...)}. {NOT_A_GOAL}")
    else:
        training, states, actions = in_own_names(rows, horizon)
        domains = ByTask(
            "transitions", [estimate_domain(training.episodes, states, actions, source, horizon, discount)]
        )
    _check_fitted_horizon(max(domain.mdp.horizon or 0 for domain in domains.values))
    training = training.without_idle_tasks()
    problem = _problem(domains, source, training)
    if covariates is not None:
        n_own = int(np.count_nonzero(problem.features.values[0].levels == 0))
        problem = replace(problem, covariates=Covariates.read(covariates, columns, training.tasks, n_own))
    if coordinates is not None:
        problem = replace(problem, coordinates=read_coordinates(coordinates, domains.values, columns))
    return problem, training


def _check_fitted_horizon(horizon: int | None) -> None:
    if horizon and horizon > MAX_FITTED_HORIZON:
        raise InputError(
            f"The horizon is {horizon:,}, and the limit for a fit is {MAX_FITTED_HORIZON:,}. "
            "Leave it out, and give a discount of up to 0.9999."
        )


def _problem(domains: ByTask[Domain], source: FeatureSource, data: Demonstrations) -> Problem:
    history = source.history(domains, data.episodes)
    features = source.on(domains, data.tasks, None, history, data.first_step)
    return Problem(domains, *features, data.first_step, source if history or domains.values[0].estimated else None)


def may_have_ended(mdp: TabularMDP, episodes: Panel) -> BoolArray:
    """For each episode with a decision, whether it is seen to end or, if its last state is unknown, could have."""
    last, final = episodes.last, episodes.next_state[episodes.last]
    pair = episodes.state[last] * mdp.n_actions + episodes.action[last]
    if episodes.goal is not None:
        goal = episodes.goal[episodes.episode[last]]
        return np.where(final == UNKNOWN, mdp.transitions[pair, goal] > 0, final == goal)
    chance = (mdp.transitions @ mdp.terminal.astype(float))[pair]
    return np.where(final == UNKNOWN, chance > 0, mdp.terminal[final])


def _among(episodes: Panel, states: IntArray, actions: IntArray) -> Panel:
    """Numbered by their places among `states` and `actions`, with −1 for the others."""

    def placed(numbers: IntArray, kept: IntArray) -> IntArray:
        return np.where(np.isin(numbers, kept), np.searchsorted(kept, numbers), UNKNOWN)

    state, final, outcome = (placed(part, states) for part in (episodes.state, episodes.final, episodes.next_state))
    return replace(episodes, state=state, action=placed(episodes.action, actions), final=final, outcome=outcome)
