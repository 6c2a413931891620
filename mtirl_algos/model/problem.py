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
from mtirl_algos.data.by_task import ByTask, grouped
from mtirl_algos.data.covariates import AnyCovariates, Covariates
from mtirl_algos.data.demonstrations import Demonstrations, in_domains, in_own_names
from mtirl_algos.data.domain import Columns, Domain, read_domains
from mtirl_algos.data.episodes import AnyEpisodes
from mtirl_algos.data.estimation import estimate_domain
from mtirl_algos.data.feature_table import FeatureSource, in_order
from mtirl_algos.data.names import Names
from mtirl_algos.data.rows import read_rows
from mtirl_algos.tabular import Features, Objective, Panel, gather_evidence
from mtirl_algos.tabular.episodes import UNKNOWN
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP, check_horizon

type _Table = PathLike | pd.DataFrame
type AnyDemonstrations = _Table | AnyEpisodes | Mapping[str, AnyEpisodes]
type AnyTransitions = _Table | TabularMDP | gym.Env | Mapping[str, AnyTransitions]
type AnyFeatures = _Table | ArrayLike | sparse.sparray | Mapping[str, AnyFeatures]


@dataclass(frozen=True, eq=False)
class Problem:
    """Each task's dynamics and features.

    Args:
        first_step: what the training table called the first step, if it had steps.
        source: the features as they were given, if the dynamics were estimated and may be estimated again.
    """

    domains: ByTask[Domain]
    features: ByTask[Features]
    feature_names: Names
    first_step: int | None = None
    source: FeatureSource | None = None
    covariates: Covariates | None = None

    @property
    def estimated(self) -> bool:
        return self.domains.values[0].estimated

    def read(self, demonstrations: Any, columns: Columns = None, tasks: Names | None = None) -> Demonstrations:
        """`tasks` keep their numbers, and others follow."""
        return in_domains(read_rows(demonstrations, columns, tasks), self.domains, self.first_step)

    def parts(self, data: Demonstrations) -> Iterator[tuple[Features, IntArray, Panel]]:
        """For each distinct `Features`, the numbers of its episodes, and those of their decisions that it covers."""
        episodes = data.episodes
        if self.estimated:
            episodes = episodes.decisions(self.domains.only().covers(episodes))
        if len(self.features.values) == 1:
            yield self.features.only(), np.arange(len(episodes)), episodes
            return
        shown, task = np.unique(episodes.task, return_inverse=True)
        owner, count = self.features.numbers(data.tasks.take(shown))[task], len(self.features.values)
        groups = zip(self.features.values, grouped(owner, count), grouped(owner[episodes.episode], count), strict=True)
        episodes = replace(episodes, outcome=episodes.next_state)
        for features, numbers, rows in groups:
            if len(numbers):
                own = episodes.decisions(rows)
                episode = np.searchsorted(numbers, own.episode)
                yield features, numbers, replace(own, episode=episode, task=own.task[numbers], final=own.final[numbers])

    def log_novelty(self, data: Demonstrations) -> FloatArray:
        """For each episode, what `Domain.log_novelty` adds to the log-likelihood of the decisions that are covered."""
        episodes = data.episodes
        return np.bincount(episodes.episode, self.domains.values[0].log_novelty(episodes), len(episodes)).astype(float)

    def objective(self, data: Demonstrations, kind: str) -> Objective:
        if len(self.features.values) == 1:
            ((features, _, episodes),) = self.parts(data)
            return Objective([gather_evidence(features, episodes, kind, len(data.tasks))])
        statistics = []
        for features, _, episodes in self.parts(data):
            tasks, own = np.unique(episodes.task, return_inverse=True)
            statistics.append(replace(gather_evidence(features, replace(episodes, task=own), kind), task=tasks))
        return Objective(statistics, len(data.tasks))

    def discount_is_open(self, data: Demonstrations) -> bool:
        """Whether nobody gave a discount, and some of the episodes end in a terminal state."""
        mdps = [domain.mdp for domain in self.domains.values]
        if any(mdp.discount_given or mdp.horizon or not mdp.terminal.any() for mdp in mdps):
            return False
        return any(may_have_ended(features.mdp, episodes).any() for features, _, episodes in self.parts(data))

    def discounted(self, discount: float) -> Problem:
        domains = self.domains.map(lambda domain: domain.discounted(discount))
        mdps = {old.mdp: new.mdp for old, new in zip(self.domains.values, domains.values, strict=True)}
        return replace(self, domains=domains, features=self.features.map(lambda old: old.on(mdps[old.mdp])))

    def estimated_from(
        self, train: Demonstrations, test: Demonstrations, ends: BoolArray
    ) -> tuple[Problem, Demonstrations, Demonstrations]:
        """With dynamics, states and actions from `train` alone, and both sets of demonstrations numbered in those.

        `ends` marks the decisions of `train` that were their episodes' last before any were held out.
        """
        assert self.source is not None
        domain, episodes = self.domains.only(), train.episodes
        states = np.setdiff1d(np.append(episodes.state, episodes.next_state), [UNKNOWN])
        actions = np.unique(episodes.action)
        train, test = (replace(data, episodes=_among(data.episodes, states, actions)) for data in (train, test))
        names = domain.states.take(states), domain.actions.take(actions)
        timing = domain.mdp.horizon, domain.mdp.discount
        return replace(_estimated(train, *names, self.source, *timing, ends), covariates=self.covariates), train, test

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
                domains = read_domains(transitions, horizon, discount, columns, tasks, like)
                domains = domains.map(lambda domain: domain.timed_like(like))
            source = FeatureSource.read(self._shared_features() if features is None else features, columns, tasks)
            own, names = source.on(domains, tasks, first.pairs)
            if len(names) != len(self.feature_names):
                raise InputError(
                    f"The new task has {len(names)} features, but the sources have {len(self.feature_names)}."
                )
            own = own.map(lambda one: in_order(one, names, self.feature_names))
            problem = replace(problem, domains=domains, features=own)
        problem.features.numbers(tasks)
        return problem

    def _shared_features(self) -> Any:
        first, *others = self.features.values
        if any(other.matrix.shape != first.matrix.shape or abs(other.matrix - first.matrix).sum() for other in others):
            raise InputError(
                f"The sources differ in their features, so give the new tasks' with {keyword('features', ...)}."
            )
        return first.matrix if first.kind == "custom" else first.kind


def read_inputs(
    demonstrations: Any,
    transitions: Any,
    features: Any,
    horizon: int | None,
    discount: float | None,
    columns: Columns,
    covariates: AnyCovariates | None = None,
) -> tuple[Problem, Demonstrations]:
    """Read and check the arguments of `mtirl_algos.fit`."""
    rows = read_rows(demonstrations, columns)
    source = FeatureSource.read(features, columns, rows.tasks)
    if transitions is None:
        training, states, actions = in_own_names(rows, check_horizon(horizon))
        problem, training = (
            _estimated(training, states, actions, source, horizon, discount),
            training.without_idle_tasks(),
        )
    else:
        domains = read_domains(transitions, horizon, discount, columns, rows.tasks)
        training = in_domains(rows, domains).without_idle_tasks()
        problem = Problem(domains, *source.on(domains, training.tasks), training.first_step)
    if covariates is not None:
        known = Covariates.read(covariates, columns, training.tasks, len(problem.feature_names))
        problem = replace(problem, covariates=known)
    return problem, training


def _estimated(
    data: Demonstrations,
    states: Names,
    actions: Names,
    source: FeatureSource,
    horizon: int | None,
    discount: float | None,
    ends: BoolArray | None = None,
) -> Problem:
    domains = ByTask("transitions", [estimate_domain(data.episodes, states, actions, source, horizon, discount, ends)])
    return Problem(domains, *source.on(domains, data.tasks), data.first_step, source)


def may_have_ended(mdp: TabularMDP, episodes: Panel) -> BoolArray:
    """For each episode with a decision, whether it is seen to end or, if its last state is unknown, could have."""
    last, final = episodes.last, episodes.next_state[episodes.last]
    chance = (mdp.transitions @ mdp.terminal.astype(float))[
        episodes.state[last] * mdp.n_actions + episodes.action[last]
    ]
    return np.where(final == UNKNOWN, chance > 0, mdp.terminal[final])


def _among(episodes: Panel, states: IntArray, actions: IntArray) -> Panel:
    """Numbered by their places among `states` and `actions`, with −1 for the others."""

    def placed(numbers: IntArray, kept: IntArray) -> IntArray:
        return np.where(np.isin(numbers, kept), np.searchsorted(kept, numbers), UNKNOWN)

    state, final, outcome = (placed(part, states) for part in (episodes.state, episodes.final, episodes.next_state))
    return replace(episodes, state=state, action=placed(episodes.action, actions), final=final, outcome=outcome)
