"""What the meta-learners share: a trainer for each source task, their logs, and `adapt`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from imitation.algorithms.adversarial.common import AdversarialTrainer
from imitation.algorithms.base import BaseImitationAlgorithm
from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.episodes import AnyEpisodes, Episode
from mtirl_algos.trainers.airl.adversarial import AdversarialRounds
from mtirl_algos.trainers.airl.checks import check_demonstrations
from mtirl_algos.trainers.airl.environments import AnyEnv, vectorize
from mtirl_algos.trainers.airl.ranking import RewardCheck
from mtirl_algos.trainers.airl.rounds import RoundTrainer
from mtirl_algos.trainers.airl.scaling import Scales
from mtirl_algos.trainers.airl.settings import AIRLSettings, check_settings
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_envs.errors import InputError

MAX_TASKS = 1000


class MetaAIRL(RoundTrainer, BaseImitationAlgorithm):
    """Learns from several source tasks how to learn a new one from few demonstrations."""

    _task_trainer = FastAIRL

    def __init__(
        self,
        demonstrations: Mapping[str, AnyEpisodes],
        envs: Mapping[str, AnyEnv],
        rng: np.random.Generator | None,
        settings: AIRLSettings | None,
        device: str | th.device,
        log_dir: PathLike | None,
        custom_logger: HierarchicalLogger | None,
    ) -> None:
        self.settings, self.device = check_settings("settings", settings, AIRLSettings), device
        _check_names(demonstrations, envs)
        self._seed(rng)
        self._adapt_seed = int(self.rng.integers(2**63))
        venvs = {}
        with progress_bar("Making the environments", len(envs)) as advance:
            for name in demonstrations:
                venvs[name] = vectorize(envs[name], self.settings.n_envs)
                advance(1)
        first = next(iter(venvs.values()))
        self.spaces = first.observation_space, first.action_space
        episodes = {name: self._checked(f"Task {name!r}", demonstrations[name], venv) for name, venv in venvs.items()}
        self.scales = Scales.of(*self.spaces, [episode for group in episodes.values() for episode in group])
        super().__init__(custom_logger=custom_logger or quiet_logger(log_dir))
        self._tasks: dict[str, Any] = {}
        with progress_bar("Making the tasks' networks", len(venvs)) as advance:
            for name, venv in venvs.items():
                self._tasks[name] = self._new_task(episodes[name], venv, self.rng, log_dir and Path(log_dir, str(name)))
                advance(1)

    @property
    def trainers(self) -> dict[str, Any]:
        """Each source task's trainer, by name."""
        return {name: task.trainer for name, task in self._tasks.items()}

    def _checked(self, place: str, demonstrations: AnyEpisodes, venv: VecEnv) -> list[Episode]:
        if (venv.observation_space, venv.action_space) != self.spaces:
            raise InputError(
                f"{place} has the spaces {venv.observation_space} and {venv.action_space}, but the first source task "
                f"has {self.spaces[0]} and {self.spaces[1]}. All tasks must have the same spaces."
            )
        return check_demonstrations(demonstrations, venv, place)

    def _new_task(
        self, episodes: list[Episode], venv: VecEnv, rng: np.random.Generator, log_dir: PathLike | None = None
    ) -> AdversarialRounds:
        common: dict[str, Any] = {"settings": self.settings, "device": self.device, "scales": self.scales, "rng": rng}
        return self._task_trainer(demonstrations=episodes, venv=venv, custom_logger=quiet_logger(log_dir), **common)

    @abstractmethod
    def _prepare(self, task: Any) -> None:
        """Start a new task's trainer from copies of what the source tasks taught."""

    def adapt(
        self,
        demonstrations: AnyEpisodes,
        make_env: AnyEnv,
        total_timesteps: int,
        callback: Callable[[int], None] | None = None,
        *,
        rng: np.random.Generator | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_every: int = 10,
        progress: bool = True,
    ) -> AdversarialTrainer:
        """Learn a new task. The meta-learner is left as it was.

        Args:
            demonstrations: the new task's, in any form that `FastAIRL` takes.
            make_env: the new task's environment, in any form that `FastAIRL` takes.
            total_timesteps: environment steps. With 0, the trainer is returned before any training.
            callback: called with each round's number when it ends.
            rng: by default, the same call gives the same result every time.
            checkpoint: a folder to save to, and to resume from.
            checkpoint_every: the rounds between saves.
            progress: show a bar, if standard error is a terminal.

        Returns:
            The new task's trainer: a `FastAIRL`, or what `make_trainer` makes.

        Raises:
            InputError: if the environment's spaces are not the sources', or the demonstrations do not fit them.
        """
        venv = vectorize(make_env, self.settings.n_envs)
        episodes = self._checked("The new task", demonstrations, venv)
        task = self._new_task(episodes, venv, rng or np.random.default_rng(self._adapt_seed))
        self._prepare(task)
        task.fine_tune(total_timesteps, callback, checkpoint, checkpoint_every, progress)
        return task.trainer

    def _record(self, logs: list[dict[str, Any]]) -> None:
        """Log the means of what the tasks' trainers logged."""
        for name, value in (item for one in logs for item in one.items() if item[0].startswith("mean/")):
            self.logger.record_mean(name, value)

    def dump_logs(self) -> None:
        self.logger.dump(sum(trainer._global_step for trainer in self.trainers.values()))

    def state_dict(self) -> dict[str, Any]:
        tasks = {name: task.state_dict() for name, task in self._tasks.items()}
        return {"tasks": tasks, "rng": self.rng.bit_generator.state, "adapt_seed": self._adapt_seed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["tasks"].keys() != self._tasks.keys():
            raise InputError(f"Its tasks are {list(state['tasks'])}, not {list(self._tasks)}.")
        for name, task in self._tasks.items():
            task.load_state_dict(state["tasks"][name])
        if isinstance(task, FastAIRL):
            # New tasks must read their inputs as the saved networks do.
            obs, acts = task.discriminator.ending.mlp.state_scale, getattr(task.policy, "action_scale", None)
            self.scales = Scales(*self.spaces, obs.scale, acts.scale if acts else self.scales.acts)
        self.rng.bit_generator.state, self._adapt_seed = state["rng"], state["adapt_seed"]

    def check_reward(self) -> dict[str, RewardCheck | None]:
        """Check each source task's reward, as `FastAIRL.check_reward` does.

        Returns:
            The checks, by task. One of imitation's own trainers has None.
        """
        return {name: task.check_reward() for name, task in self._tasks.items()}

    def _blueprint(self) -> dict[str, Any]:
        return next(iter(self._tasks.values()))._blueprint()

    def _identity(self) -> dict[str, Any]:
        tasks = [task._identity() for task in self._tasks.values()]
        return {"tasks": list(self._tasks)} | {part: [task[part] for task in tasks] for part in tasks[0]}

    def _first_identity(self, all_terminal: bool) -> list[Any]:
        return [[name, *task._first_identity(all_terminal)] for name, task in self._tasks.items()]


def _check_names(demonstrations: Any, envs: Any) -> None:
    for name, given in [("demonstrations", demonstrations), ("envs", envs)]:
        if not isinstance(given, Mapping) or not 1 <= len(given) <= MAX_TASKS:
            raise InputError(f"{name} must be a dictionary by task name, with 1 to {MAX_TASKS:,} tasks.")
    if demonstrations.keys() != envs.keys():
        raise InputError(
            f"demonstrations has the tasks {list(demonstrations)}, but envs has {list(envs)}. Give both for each task."
        )
