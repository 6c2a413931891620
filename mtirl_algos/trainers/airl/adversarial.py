"""A round, and the state, of any of imitation's adversarial trainers."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from imitation.algorithms.adversarial.common import AdversarialTrainer
from imitation.rewards.reward_nets import RewardNet
from imitation.util import networks
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl import generators, identity, migration, saving
from mtirl_algos.trainers.airl.rounds import RoundTrainer
from mtirl_algos.trainers.airl.settings import MAX_ROWS, AIRLSettings
from mtirl_envs.errors import check_count


class AdversarialRounds(RoundTrainer):
    """Runs a `trainer` in rounds of its own `train_gen` and `train_disc`.

    Attributes:
        discriminator: the network that `train_disc` updates.
        generator_frozen: whether the generator only acts, and is never updated.
    """

    kind = saving.KIND
    discriminator: RewardNet
    episodes: list[Episode]
    _environment: object
    generator_frozen, _origin = False, ""

    @property
    def trainer(self) -> Any:
        return self

    @property
    def round_timesteps(self) -> int:
        """The environment steps in one round."""
        return self._whole_rollouts(self.trainer.gen_train_timesteps)

    def _whole_rollouts(self, timesteps: int) -> int:
        algo = self.trainer.gen_algo
        rollout = algo.n_envs * (algo.n_steps if isinstance(algo, OnPolicyAlgorithm) else 1)
        return rollout * math.ceil(check_count("The number of steps in a round", timesteps, 1, MAX_ROWS) / rollout)

    def run_round(self, number: int, n_rounds: int) -> None:
        self.collect(number, n_rounds)
        self.run_discriminator()

    def collect(self, number: int, n_rounds: int) -> None:
        """Take a round's environment steps, and train whoever took them."""
        self.run_generator(number / n_rounds)

    def run_discriminator(self) -> None:
        with self._seeded(), networks.training(self.discriminator):
            for _ in range(self.trainer.n_disc_updates_per_round):
                self.trainer.train_disc()

    def run_generator(self, progress: float, rate_factor: float = 1.0) -> None:
        """`train_gen`, with the generator's schedules at `progress`."""
        algo = self.trainer.gen_algo
        with self._seeded(), generators.scheduled(algo, progress, 0 if self.generator_frozen else rate_factor):
            algo.action_space.seed(int(self.rng.integers(2**32)))
            self.trainer.train_gen()

    def dump_logs(self) -> dict[str, Any]:
        """Write what was logged since the last round, and return it."""
        logs = dict(self.trainer.logger.default_logger.name_to_value)
        self.trainer.logger.dump(self.trainer._global_step)
        return logs

    def reset_discriminator_optimizer(self) -> None:
        """Make a new optimiser, without moments, for the weights that `discriminator` now has."""
        trainer = self.trainer
        trainer._disc_opt = trainer._disc_opt_cls(self.discriminator.parameters(), **trainer._disc_opt_kwargs)

    def state_dict(self) -> dict[str, Any]:
        trainer = self.trainer
        replay = getattr(trainer.gen_algo, "replay_buffer", None)
        return {
            "generator": generators.generator_state(trainer.gen_algo),
            "generator_replay": replay and generators.replay_state(replay),
            "reward": self.discriminator.state_dict(),
            "optimizer": trainer._disc_opt.state_dict(),
            "rng": self.rng.bit_generator.state,
            "counts": [trainer._global_step, trainer._disc_step],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer = self.trainer
        generators.load_generator_state(trainer.gen_algo, state["generator"])
        if state.get("generator_replay"):
            generators.load_replay_state(trainer.gen_algo.replay_buffer, state["generator_replay"])
        self.discriminator.load_state_dict(state["reward"])
        trainer._disc_opt.load_state_dict(state["optimizer"])
        self.rng.bit_generator.state = state["rng"]
        trainer._global_step, trainer._disc_step = state["counts"]

    def _identity(self) -> dict[str, Any]:
        trainer = self.trainer
        updates = [trainer.demo_batch_size, trainer.demo_minibatch_size, trainer.n_disc_updates_per_round]
        optimizer = [trainer._disc_opt_cls, trainer._disc_opt_kwargs]
        return {
            "demonstrations": identity.digest_episodes(self.episodes),
            "environment": [self._environment, identity.describe_tasks(trainer.venv)],
            "settings": [self.settings, self.round_timesteps],
            "generator": identity.describe_generator(trainer.gen_algo),
            "discriminator": identity.describe([type(trainer), self.discriminator, updates, optimizer]),
            "meta-learner": self._origin,
        }

    def _first_identity(self, all_terminal: bool) -> list[Any]:
        settings = migration.first_settings(self.settings)
        shown = identity.digest_episodes(replace(one, terminal=one.terminal or all_terminal) for one in self.episodes)
        return [settings, self.round_timesteps, type(self.trainer.gen_algo).__name__, shown, self._origin]

    def fine_tune(
        self,
        total_timesteps: int,
        callback: Callable[[int], None] | None,
        checkpoint: PathLike | None,
        checkpoint_every: int,
        progress: bool,
    ) -> None:
        """`train`, if there are steps. Checkpoints are tied to the present reward, which a meta-learner has given."""
        self._origin = identity.digest_weights(self.discriminator.named_parameters())
        if total_timesteps != 0:
            self.train(
                total_timesteps, callback, checkpoint=checkpoint, checkpoint_every=checkpoint_every, progress=progress
            )


class StockRounds(AdversarialRounds):
    """Seeds, checkpoints and a progress bar for one of imitation's own trainers, which learns from `episodes`."""

    def __init__(
        self, trainer: AdversarialTrainer, episodes: list[Episode], settings: AIRLSettings, rng: np.random.Generator
    ) -> None:
        self._trainer, self.discriminator = trainer, trainer._reward_net
        self.episodes, self.settings = episodes, settings
        self._environment = identity.describe_environment(trainer.venv)
        self._seed(rng)

    @property
    def trainer(self) -> AdversarialTrainer:
        return self._trainer

    def _first_identity(self, all_terminal: bool) -> list[Any]:
        return [type(self.trainer).__name__, *super()._first_identity(all_terminal)]

    def check_reward(self) -> None:
        """imitation's trainers train no learner from scratch, so there is nothing to rank."""
