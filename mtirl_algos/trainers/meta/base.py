"""What the two meta-learners share: a `FastAIRL` for each source task, and `adapt`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.trainers.airl.demonstrations import check_demonstrations
from mtirl_algos.trainers.airl.reward_nets import Scales
from mtirl_algos.trainers.airl.rounds import RoundTrainer
from mtirl_algos.trainers.airl.settings import AIRLSettings, check_settings
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.airl.vec_env import EnvFactory, vectorize
from mtirl_envs.errors import InputError

MAX_TASKS = 1000


class MetaAIRL(RoundTrainer):
    """Learns from several source tasks how to learn a new one from few demonstrations.

    Args:
        demonstrations: each source task's episodes, by name.
        envs: for each of those names, a function that returns a Gymnasium environment. All have the same spaces.
        rng: the source of all randomness.
        settings: how each task is learned, in `train` and in `adapt`.
        log_dir: write TensorBoard logs here, in a folder for each task.
    """

    _task_trainer = FastAIRL

    def __init__(
        self,
        *,
        demonstrations: Mapping[str, Any],
        envs: Mapping[str, EnvFactory],
        rng: np.random.Generator | None = None,
        settings: AIRLSettings | None = None,
        device: str | th.device = "cpu",
        log_dir: PathLike | None = None,
    ) -> None:
        self.settings, self.device = check_settings("settings", settings, AIRLSettings), device
        _check_names(demonstrations, envs)
        self._seed(rng)
        self._adapt_seed = int(self.rng.integers(2**63))
        venvs = {name: vectorize(envs[name], self.settings.n_envs) for name in demonstrations}
        first = next(iter(venvs.values()))
        self.spaces = first.observation_space, first.action_space
        episodes = {}
        for name, venv in venvs.items():
            self._check_spaces(f"Task {name!r}", venv)
            episodes[name] = check_demonstrations(demonstrations[name], *self.spaces, f"Task {name!r}")
        self.scales = Scales(*self.spaces, [episode for group in episodes.values() for episode in group])
        self.trainers: dict[str, Any] = {}
        for name, venv in venvs.items():
            logs = {} if log_dir is None else {"init_tensorboard": True, "log_dir": Path(log_dir, str(name))}
            self.trainers[name] = self._new_trainer(episodes[name], venv, self.rng, **logs)

    def _check_spaces(self, place: str, venv: VecEnv) -> None:
        if (venv.observation_space, venv.action_space) != self.spaces:
            raise InputError(
                f"{place} has the spaces {venv.observation_space} and {venv.action_space}, but the first source task "
                f"has {self.spaces[0]} and {self.spaces[1]}. All tasks must have the same spaces."
            )

    def _new_trainer(self, demonstrations: Any, venv: VecEnv, rng: np.random.Generator, **kwargs: Any) -> Any:
        common: dict[str, Any] = {"settings": self.settings, "device": self.device, "scales": self.scales}
        return self._task_trainer(demonstrations=demonstrations, venv=venv, rng=rng, **(common | kwargs))

    @abstractmethod
    def _prepare(self, trainer: Any) -> None:
        """Start a new task's trainer from copies of what the source tasks taught."""

    def adapt(
        self,
        demonstrations: Any,
        make_env: EnvFactory,
        total_timesteps: int,
        callback: Callable[[int], None] | None = None,
        *,
        rng: np.random.Generator | None = None,
        **train_kwargs: Any,
    ) -> FastAIRL:
        """Learn a new task, and return its trainer. The meta-learner is left as it was.

        Args:
            total_timesteps: with 0, the trainer is returned before any training.
            rng: by default, the same call gives the same result every time.
            **train_kwargs: `checkpoint`, `checkpoint_every` and `progress`, as in `train`.
        """
        venv = vectorize(make_env, self.settings.n_envs)
        self._check_spaces("The new task", venv)
        trainer = self._new_trainer(demonstrations, venv, rng or np.random.default_rng(self._adapt_seed))
        self._prepare(trainer)
        trainer.mark_origin()
        if total_timesteps != 0:
            trainer.train(total_timesteps, callback, **train_kwargs)
        return trainer

    def state_dict(self) -> dict[str, Any]:
        tasks = {name: trainer.state_dict() for name, trainer in self.trainers.items()}
        return {"tasks": tasks, "rng": self.rng.bit_generator.state, "adapt_seed": self._adapt_seed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["tasks"].keys() != self.trainers.keys():
            raise InputError(f"Its tasks are {list(state['tasks'])}, not {list(self.trainers)}.")
        for name, trainer in self.trainers.items():
            trainer.load_state_dict(state["tasks"][name])
        self.rng.bit_generator.state, self._adapt_seed = state["rng"], state["adapt_seed"]

    def _identity(self) -> list[Any]:
        return [[name, *trainer._identity()] for name, trainer in self.trainers.items()]


def _check_names(demonstrations: Any, envs: Any) -> None:
    for name, given in [("demonstrations", demonstrations), ("envs", envs)]:
        if not isinstance(given, Mapping) or not 1 <= len(given) <= MAX_TASKS:
            raise InputError(f"{name} must be a dictionary by task name, with 1 to {MAX_TASKS:,} tasks.")
    if demonstrations.keys() != envs.keys():
        raise InputError(
            f"demonstrations has the tasks {list(demonstrations)}, but envs has {list(envs)}. Give both for each task."
        )
