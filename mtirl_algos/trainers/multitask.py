"""Multi-task MCE IRL with imitation's conventions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from imitation.algorithms.base import BaseImitationAlgorithm
from imitation.util.logger import HierarchicalLogger

from mtirl_algos.data.demonstrations import read_demonstrations
from mtirl_algos.data.domain import read_domain
from mtirl_algos.data.feature_table import read_features
from mtirl_algos.data.model import Model, Settings, fit_model
from mtirl_algos.data.names import Names, canonical
from mtirl_algos.tabular import Objective, fit_tasks, gather_evidence
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_algos.trainers.tables import TablePolicy, TableReward
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.layouts import OBJECTS


@dataclass(frozen=True, eq=False)
class TaskFit:
    """One task of a fitted `model`."""

    model: Model
    task: str
    observation_space: spaces.Discrete
    rng: np.random.Generator

    @property
    def converged(self) -> bool:
        return self.model.converged

    @property
    def weights(self) -> FloatArray:
        return self.model.fit.weights[self.model.task_number(self.task)]

    @property
    def std_errors(self) -> FloatArray:
        """Infinite for a weight that the data do not identify. ``model.contrast`` compares weights and tasks."""
        return self.model.uncertainty.errors.absolute[self.model.task_number(self.task)]

    @cached_property
    def reward(self) -> TableReward:
        """An imitation `RewardNet`. ``np.asarray`` gives its table."""
        return TableReward(
            self.observation_space, spaces.Discrete(len(self.model.domain.actions)), self.model.reward(self.task)
        )

    @cached_property
    def policy(self) -> TablePolicy:
        """The soft policy, as a Stable-Baselines3 policy. Its table is ``pi``."""
        return TablePolicy(self.observation_space, self.reward.action_space, self.model.policy(self.task), self.rng)


class MultiTaskMCEIRL(BaseImitationAlgorithm):
    """Learn a linear reward for each task, and a prior from which a new task needs few demonstrations.

    Args:
        demonstrations: episodes by task name, or anything else that `mtirl_algos.fit` takes.
        env: our gridworld, a seals tabular environment, a toy-text environment or a `TabularMDP`; or one for each task,
            by name, so long as the features mean the same in all.
        features: ``"state"``, ``"state-action"``, ``"objects"`` (gridworld) or an array; or one for each task.
        horizon: replaces the environment's. So does `discount`.
        settings: ``method``, ``strength``, ``estimate``, ``objective`` and ``clusters``, as in `mtirl_algos.fit`.
    """

    def __init__(
        self,
        demonstrations: Any,
        env: Any,
        features: Any = "state",
        rng: np.random.Generator | None = None,
        *,
        horizon: int | None = None,
        discount: float | None = None,
        custom_logger: HierarchicalLogger | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(custom_logger=custom_logger or quiet_logger())
        self.env, self.features, self.rng = env, features, np.random.default_rng(0) if rng is None else rng
        self.settings = Settings(**{"seed": int(self.rng.integers(2**32)), **settings})
        self.fits: dict[Any, TaskFit] = {}
        self._timing = horizon, discount
        self._names = {canonical(name): name for name in demonstrations} if isinstance(demonstrations, Mapping) else {}
        if not isinstance(env, Mapping) and not isinstance(features, Mapping):
            self._inputs = {None: self._read(demonstrations, env, features)}
            return
        if not self._names or self.settings.clusters is not None:
            raise InputError("With an environment for each task, give demonstrations by task name, and no clusters.")
        self._inputs = {
            name: self._read({name: episodes}, _own(env, name, "environment"), _own(features, name, "features"))
            for name, episodes in demonstrations.items()
        }
        if len(set((sizes := {name: inputs[1].size for name, inputs in self._inputs.items()}).values())) > 1:
            raise InputError(f"The tasks have different numbers of features: {sizes}. Use features that they share.")

    def _read(self, demonstrations: Any, env: Any, features: Any) -> tuple[Any, ...]:
        domain, core = read_domain(env, *self._timing), getattr(env, "unwrapped", env)
        names = None
        if isinstance(features, str) and features == "objects":
            if not isinstance(core, ObjectGridworld):
                raise InputError(f"Only the gridworld has 'objects' features, and this is a {type(core).__name__}.")
            features, names = core.object_features, Names(list(OBJECTS.values()))
        space = getattr(core, "observation_space", None)
        space = space if isinstance(space, spaces.Discrete) else spaces.Discrete(domain.mdp.n_states)
        features, numbered = read_features(features, domain)
        return read_demonstrations(demonstrations, domain), features, names or numbered, space

    def train(self) -> dict[Any, TaskFit]:
        """Fit the source tasks, and return each one's fit. They are also kept in `fits`."""
        if None in self._inputs:
            training, features, names, space = self._inputs[None]
            model = fit_model(training, features, names, self.settings)
            self.fits = {self._names.get(task, task): TaskFit(model, task, space, self.rng) for task in model.tasks}
        else:
            settings, tasks = self.settings, Names([canonical(name) for name in self._inputs])
            evidence = [
                replace(gather_evidence(features, training.episodes, settings.objective), task=np.array([number]))
                for number, (training, features, _, _) in enumerate(self._inputs.values())
            ]
            rng = np.random.default_rng(settings.seed)
            fit = fit_tasks(Objective(evidence), settings.method, settings.strength, settings.estimate, rng)
            self.fits = {
                name: TaskFit(Model(training.domain, features, names, tasks, fit, settings), task, space, self.rng)
                for task, (name, (training, features, names, space)) in zip(tasks, self._inputs.items(), strict=True)
            }
        self.logger.record("converged", self.model.converged)
        self.logger.dump()
        return self.fits

    @property
    def model(self) -> Model:
        """The fitted model, for tables, contrasts, scores and saving. It has the first task's dynamics."""
        if not self.fits:
            raise InputError("The trainer has not been trained. Call train() first.")
        return next(iter(self.fits.values())).model

    def adapt(self, demonstrations: Any, env: Any = None, features: Any = None, estimate: str | None = None) -> TaskFit:
        """Fit one new task under the learned prior, which stays as it is. By default the result is the posterior mean.

        `env` and `features` are by default the sources', if those were the same for all.
        """
        source = self.model
        env, features = self.env if env is None else env, self.features if features is None else features
        if isinstance(env, Mapping) or isinstance(features, Mapping):
            raise InputError(
                "The sources have an environment or features each, so give the new task's: env=, features=."
            )
        training, features, names, space = self._read(demonstrations, env, features)
        if len(training.tasks) > 1:
            raise InputError(f"adapt fits one task, but got {training.tasks.listing()}. Use model.adapt for several.")
        if features.size != source.features.size:
            raise InputError(f"The new task has {features.size} features, but the sources have {source.features.size}.")
        model = fit_model(training, features, names, source.adapting(estimate, self.settings.seed), source.fit)
        return TaskFit(model, model.tasks[0], space, self.rng)


def _own(given: Any, task: Any, kind: str) -> Any:
    if isinstance(given, Mapping) and task not in given:
        raise InputError(f"Task {task!r} has no {kind}. There are some for {', '.join(map(repr, given))}.")
    return given[task] if isinstance(given, Mapping) else given
