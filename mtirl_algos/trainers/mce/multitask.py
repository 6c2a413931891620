"""Multi-task MCE IRL with imitation's conventions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from imitation.algorithms.base import BaseImitationAlgorithm
from imitation.util.logger import HierarchicalLogger

from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.names import Names, canonical
from mtirl_algos.model.discount import fit_choosing_discount, given_discount
from mtirl_algos.model.model import Model, fit_model
from mtirl_algos.model.problem import AnyDemonstrations, AnyFeatures, AnyTransitions, read_inputs
from mtirl_algos.model.settings import Settings
from mtirl_algos.trainers.mce.tables import TablePolicy, TableReward, discrete_spaces
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.layouts import OBJECTS

_OBJECT_NAMES = Names(list(OBJECTS.values()))


@dataclass(frozen=True, eq=False)
class TaskFit:
    """One task of a fitted `model`."""

    model: Model
    task: str
    env: Any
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
            *discrete_spaces(self.model.domain_of(self.task).mdp, self.env), self.model.reward(self.task)
        )

    @cached_property
    def policy(self) -> TablePolicy:
        """The soft policy, as a Stable-Baselines3 policy. Its table is ``pi``."""
        return TablePolicy(
            self.reward.observation_space, self.reward.action_space, self.model.policy(self.task), self.rng
        )


class MultiTaskMCEIRL(BaseImitationAlgorithm):
    """Learn a linear reward for each task, and a prior from which a new task needs few demonstrations.

    Args:
        demonstrations: episodes by task name, or anything else that `mtirl_algos.fit` takes.
        env: our gridworld, a seals tabular environment, a toy-text environment or a `TabularMDP`; or one for each task,
            by name, so long as the features mean the same in all.
        features: ``"state"``, ``"state-action"``, ``"objects"`` (gridworld) or an array; or one for each task.
        rng: for the policies' draws, and by default for `seed`.
        horizon: replaces the environment's.
        discount: replaces the environment's. ``"auto"`` estimates it.
        custom_logger: by default nothing is printed.
        method: ``"multitask"`` learns the tasks' mean, ``"single"`` fits each alone, and ``"joint"`` one reward to all.
        strength: the prior's precision λ, or ``"auto"`` to learn its covariance.
        estimate: the posterior's ``"mode"`` or ``"mean"``, for the source tasks.
        objective: ``"likelihood"``, or the paper's ``"feature_matching"``.
        clusters: ignore the tasks, and fit a mixture of this many rewards, or of ``"auto"`` many.
        cluster_by: whether those group each ``"episode"``, or each whole ``"task"``.
        errors: ``"robust"`` to dependence within tasks and episodes, or ``"classical"``.
        seed: for the posterior mean and for clusters.

    Raises:
        InputError: if the demonstrations or the features do not fit the environment.

    Example:
        >>> envs = {task: gym.make("mtirl/ObjectGridworld-v0", task=task) for task in ("gold", "both", "silver")}
        >>> trainer = MultiTaskMCEIRL({task: demonstrate(envs[task], 50, 0) for task in ("gold", "both")}, envs["gold"])
        >>> fits = trainer.train()
        >>> trainer.adapt(demonstrate(envs["silver"], 1, seed=1)).weights.shape
        (81,)
    """

    def __init__(
        self,
        demonstrations: AnyDemonstrations,
        env: AnyTransitions,
        features: AnyFeatures = "state",
        rng: np.random.Generator | None = None,
        *,
        horizon: int | None = None,
        discount: float | str | None = None,
        custom_logger: HierarchicalLogger | None = None,
        method: str = "multitask",
        strength: float | str = "auto",
        estimate: str = "mode",
        objective: str = "likelihood",
        clusters: int | str | None = None,
        cluster_by: str = "episode",
        errors: str = "robust",
        seed: int | None = None,
    ) -> None:
        super().__init__(custom_logger=custom_logger or quiet_logger())
        self.env, self.features, self.rng = env, features, np.random.default_rng(0) if rng is None else rng
        drawn = int(self.rng.integers(2**32))
        self.settings = Settings(
            method, strength, estimate, objective, clusters, drawn if seed is None else seed, cluster_by, errors
        )
        self.fits: dict[Any, TaskFit] = {}
        self._timing, self._estimates_discount = (horizon, given_discount(discount)), discount == "auto"
        self._names = {canonical(name): name for name in demonstrations} if isinstance(demonstrations, Mapping) else {}
        problem, self._training = read_inputs(demonstrations, env, _with_objects(features, env), *self._timing, None)
        asked = features.values() if isinstance(features, Mapping) else [features]
        self._problem = replace(problem, feature_names=_OBJECT_NAMES) if all(map(_is_objects, asked)) else problem

    def train(self) -> dict[Any, TaskFit]:
        """Fit the source tasks.

        Returns:
            By task, its ``weights``, ``std_errors``, ``reward``, ``policy`` and ``converged``. They are kept in `fits`.
        """
        model = fit_choosing_discount(self._problem, self._training, self.settings, self._estimates_discount)
        envs = ByTask.given("environment", self.env)
        self.fits = {self._names.get(task, task): TaskFit(model, task, envs.of(task), self.rng) for task in model.tasks}
        self.logger.record("converged", self.model.converged)
        self.logger.dump()
        return self.fits

    @property
    def model(self) -> Model:
        """The fitted model, for tables, contrasts, scores and saving. It holds each task's own dynamics."""
        if not self.fits:
            raise InputError("The trainer has not been trained. Call train() first.")
        return next(iter(self.fits.values())).model

    def adapt(
        self,
        demonstrations: AnyDemonstrations,
        env: AnyTransitions | None = None,
        features: AnyFeatures | None = None,
        estimate: str | None = None,
    ) -> TaskFit:
        """Fit one new task under the learned prior, which stays as it is.

        Args:
            demonstrations: the new task's episodes.
            env: its environment. By default the sources', if that was the same for all.
            features: its features, with the same default.
            estimate: the posterior's ``"mean"``, which is the default, or its ``"mode"``.

        Returns:
            The task's fit, as from `train`.

        Raises:
            InputError: before `train`, or if the demonstrations are of several tasks or do not fit the environment.
        """
        source, own = self.model, env is not None or features is not None
        env, features = self.env if env is None else env, self.features if features is None else features
        if isinstance(env, Mapping) or isinstance(features, Mapping):
            raise InputError(
                "The sources have an environment or features each, so give the new task's: env=, features=."
            )
        transitions, features = (env, _with_objects(features, env)) if own else (None, None)
        problem, training = source.problem.for_new_tasks(demonstrations, transitions, features, None, *self._timing)
        if len(training.tasks) > 1:
            raise InputError(f"adapt fits one task, but got {training.tasks.listing()}. Use model.adapt for several.")
        model = fit_model(problem, training, source.adapting(estimate, self.settings.seed), source)
        return TaskFit(model, model.tasks[0], env, self.rng)


def _is_objects(features: Any) -> bool:
    return isinstance(features, str) and features == "objects"


def _with_objects(features: Any, env: Any) -> Any:
    """Put each gridworld's own array in the place of ``"objects"``."""
    if isinstance(features, Mapping):
        envs = ByTask.given("environment", env)
        return {
            task: _with_objects(one, envs.of(canonical(task))) if _is_objects(one) else one
            for task, one in features.items()
        }
    if not _is_objects(features):
        return features
    if isinstance(env, Mapping):
        return {task: _with_objects(features, one) for task, one in env.items()}
    if not isinstance(core := getattr(env, "unwrapped", env), ObjectGridworld):
        raise InputError(f"Only the gridworld has 'objects' features, and this is a {type(core).__name__}.")
    return core.object_features
