"""Meta-AIRL (Gleave and Habryka 2018): Reptile around an adversarial trainer."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch as th
from imitation.algorithms.adversarial.common import AdversarialTrainer
from imitation.data.types import Trajectory, maybe_wrap_in_dictobs
from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.episodes import AnyEpisodes, Episode
from mtirl_algos.data.observations import as_given
from mtirl_algos.trainers.airl.adversarial import AdversarialRounds, StockRounds
from mtirl_algos.trainers.airl.environments import AnyEnv
from mtirl_algos.trainers.airl.generators import generator_state, load_generator_state
from mtirl_algos.trainers.airl.rounds import seeded
from mtirl_algos.trainers.airl.settings import AIRLSettings, ReptileSettings, check_settings
from mtirl_algos.trainers.meta.base import MetaAIRL
from mtirl_envs.errors import InputError

# These describe one task's endings. Any other buffer describes the inputs.
_OWN_BUFFERS = ("ending.baseline", "ending.steps", "ending.step_cost")


class ReptileAIRL(MetaAIRL):
    """Learns discriminator weights φ from which an adversarial trainer learns a new task quickly.

    A round draws a source task, runs N of its trainer's rounds from φ to reach θ, and sets φ ← φ + α(θ − φ). Buffers,
    such as `RunningNorm`'s statistics, are no part of φ. They pass from each task to the next as they are.

    Args:
        demonstrations: each source task's, by name, in any form that `FastAIRL` takes.
        envs: for each name, its environment, in any form that `FastAIRL` takes. All have the same spaces.
        make_trainer: makes one of imitation's adversarial trainers, such as `AIRL` or `GAIL`, with a new generator and
            a new reward net. It gets a list of `Trajectory` and a `VecEnv`. By default each task gets a `FastAIRL`.
        reptile: N, α, its schedule, and which generator a task gets.
        rng: the source of all randomness, that of `make_trainer` included.
        settings: how each task is learned. With `make_trainer`, only `n_envs` and `threads` apply.
        device: where the default trainers run.
        log_dir: write TensorBoard logs here, and each default trainer's in a folder for its task.
        custom_logger: gets each round's means under imitation's keys, with ``meta/task`` and ``meta/step_size``.

    Attributes:
        phi: the weights φ, by name.
        last_task: the task of the latest round.

    Raises:
        InputError: if the tasks' names, spaces or reward nets differ, or their trainers share a network.

    Example:
        >>> envs = {task: partial(gym.make, "mtirl/TwoFlagCarFixed-v0", task=task) for task in ("left", "right")}
        >>> sources = {task: demonstrate(make_env(), 10, seed=0) for task, make_env in envs.items()}
        >>> meta = ReptileAIRL(demonstrations=sources, envs=envs, rng=np.random.default_rng(0))
        >>> checks = meta.train(16_384)
        >>> reward = meta.adapt(sources["left"][:1], envs["left"], 4096).reward_test
    """

    kind = "reptile"

    def __init__(
        self,
        *,
        demonstrations: Mapping[str, AnyEpisodes],
        envs: Mapping[str, AnyEnv],
        make_trainer: Callable[[list[Trajectory], VecEnv], AdversarialTrainer] | None = None,
        reptile: ReptileSettings | None = None,
        rng: np.random.Generator | None = None,
        settings: AIRLSettings | None = None,
        device: str | th.device = "cpu",
        log_dir: PathLike | None = None,
        custom_logger: HierarchicalLogger | None = None,
    ) -> None:
        self.reptile: ReptileSettings = check_settings("reptile", reptile, ReptileSettings)
        self._make_trainer = make_trainer
        super().__init__(demonstrations, envs, rng, settings, device, log_dir, custom_logger)
        self.last_task = next(iter(self._tasks))
        weights = self._tasks[self.last_task].discriminator.named_parameters()
        self.phi = {name: weight.detach().clone() for name, weight in weights}
        for task in self._tasks.values():
            task.generator_frozen = self.reptile.generator == "random"

    def _new_task(
        self, episodes: list[Episode], venv: VecEnv, rng: np.random.Generator, log_dir: PathLike | None = None
    ) -> AdversarialRounds:
        if self._make_trainer is None:
            return super()._new_task(episodes, venv, rng, log_dir)
        venv.seed(int(rng.integers(2**31)))
        with seeded(rng, self.settings.threads):
            made = self._make_trainer(
                [
                    Trajectory(maybe_wrap_in_dictobs(as_given(one.obs)), one.acts, None, one.terminal)
                    for one in episodes
                ],
                venv,
            )
        if not isinstance(made, AdversarialTrainer):
            raise InputError(f"make_trainer must return one of imitation's adversarial trainers, not {made!r}.")
        task = made if isinstance(made, AdversarialRounds) else StockRounds(made, episodes, self.settings, rng)
        for other in list(self._tasks.values())[:1]:
            if not {*made._reward_net.parameters(), made.gen_algo}.isdisjoint(
                [*other.discriminator.parameters(), other.trainer.gen_algo]
            ):
                raise InputError("make_trainer must make a new reward net and a new generator at each call.")
            if _shapes(task) != _shapes(other):
                raise InputError("make_trainer must give every task's reward net the same layers, to hold the same φ.")
        return task

    @property
    def round_timesteps(self) -> int:
        """The environment steps in one visit to a task, at most."""
        return self.reptile.inner_rounds * max(task.round_timesteps for task in self._tasks.values())

    def run_round(self, number: int, n_rounds: int) -> None:
        name = list(self._tasks)[self.rng.integers(len(self._tasks))]
        task, logs = self._tasks[name], []
        self._prepare(task)
        for _ in range(self.reptile.inner_rounds):
            task.run_round(number, n_rounds)
            logs.append(task.dump_logs())
        step_size = self.reptile.step_size * (1 - number / n_rounds if self.reptile.schedule == "linear" else 1)
        for key, theta in task.discriminator.named_parameters():
            self.phi[key].lerp_(theta.detach(), step_size)
        self.last_task = name
        self._record(logs)
        self.logger.record("meta/task", str(name))
        self.logger.record("meta/step_size", step_size)

    def _prepare(self, task: AdversarialRounds) -> None:
        last = self._tasks[self.last_task]
        buffers = {name: value for name, value in last.discriminator.named_buffers() if name not in _OWN_BUFFERS}
        task.discriminator.load_state_dict(buffers | self.phi, strict=False)
        # Adam's moments describe the θ of the last visit, not φ.
        task.reset_discriminator_optimizer()
        if self.reptile.generator == "shared":
            load_generator_state(task.trainer.gen_algo, copy.deepcopy(generator_state(last.trainer.gen_algo)))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"phi": self.phi, "last_task": self.last_task}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.last_task = state["last_task"]
        # A file of format version 1 lacks some of φ, which the tasks' networks have been given.
        saved = self._tasks[self.last_task].discriminator.state_dict() | state["phi"]
        for name, weight in self.phi.items():
            weight.copy_(saved[name])

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {"Reptile settings": self.reptile}

    def _first_identity(self, all_terminal: bool) -> list[Any]:
        return [self.reptile, *super()._first_identity(all_terminal)]


def _shapes(task: AdversarialRounds) -> dict[str, th.Size]:
    return {name: value.shape for name, value in task.discriminator.state_dict().items()}
