"""Meta-AIRL (Gleave and Habryka 2018): Reptile around AIRL."""

import copy
from typing import Any

import torch as th

from mtirl_algos.trainers.airl.generators import generator_state, load_generator_state
from mtirl_algos.trainers.airl.settings import ReptileSettings, check_settings
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.meta.base import MetaAIRL


class ReptileAIRL(MetaAIRL):
    """Learns reward weights φ from which AIRL learns a new task quickly.

    A round draws a source task, runs N rounds of AIRL on it from φ to reach θ, and sets φ ← φ + α(θ − φ).

    Args:
        reptile: N, α, its schedule, and which generator a task gets.
        **kwargs: those of `MetaAIRL`.

    Attributes:
        phi: the reward network's weights, by name. Its buffers, the input scales among them, are no part of φ.
    """

    kind = "reptile"

    def __init__(self, *, reptile: ReptileSettings | None = None, **kwargs: Any) -> None:
        self.reptile: ReptileSettings = check_settings("reptile", reptile, ReptileSettings)
        super().__init__(**kwargs)
        self.last_task = next(iter(self.trainers))
        weights = self.trainers[self.last_task].reward_train.named_parameters()
        self.phi = {name: weight.detach().clone() for name, weight in weights}

    @property
    def round_timesteps(self) -> int:
        return self.reptile.inner_rounds * self.trainers[self.last_task].round_timesteps

    def run_round(self, progress: float) -> None:
        task = list(self.trainers)[self.rng.integers(len(self.trainers))]
        trainer = self.trainers[task]
        self._prepare(trainer)
        for _ in range(self.reptile.inner_rounds):
            trainer.run_round(progress, train_generator=self.reptile.generator != "random")
        step_size = self.reptile.step_size * (1 - progress if self.reptile.schedule == "linear" else 1)
        for name, theta in trainer.reward_train.named_parameters():
            self.phi[name].lerp_(theta.detach(), step_size)
        self.last_task = task

    def _prepare(self, trainer: FastAIRL) -> None:
        with th.no_grad():
            for name, weight in trainer.reward_train.named_parameters():
                weight.copy_(self.phi[name])
        # Adam's moments describe the θ of the last visit, not φ.
        trainer.reset_discriminator_optimizer()
        if self.reptile.generator == "shared":
            state = generator_state(self.trainers[self.last_task].gen_algo)
            load_generator_state(trainer.gen_algo, copy.deepcopy(state))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"phi": self.phi, "last_task": self.last_task}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, weight in self.phi.items():
            weight.copy_(state["phi"][name])
        self.last_task = state["last_task"]

    def _identity(self) -> list[Any]:
        return [self.reptile, *super()._identity()]
