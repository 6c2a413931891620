"""One policy and one reward for all tasks, conditioned on a context that an encoder reads from demonstrations."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from imitation.util.logger import HierarchicalLogger

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.episodes import AnyEpisodes, Episode
from mtirl_algos.trainers.airl import identity, policies, saving
from mtirl_algos.trainers.airl.buffers import Minibatch, Steps
from mtirl_algos.trainers.airl.checks import check_demonstrations, layout, one_tasks_episodes
from mtirl_algos.trainers.airl.conditioning import ContextVecEnv, fix_context, with_context, without_context
from mtirl_algos.trainers.airl.environments import AnyEnv, vectorize
from mtirl_algos.trainers.airl.rounds import seeded
from mtirl_algos.trainers.airl.scaling import Scale, Scales, column_kinds
from mtirl_algos.trainers.airl.settings import AIRLSettings, ContextSettings, check_settings
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.meta.adaptation import Adaptation, RefiningAIRL, clone_beside_sources
from mtirl_algos.trainers.meta.encoder import ContextEncoder, clone_with_context, landmark_pairs
from mtirl_algos.trainers.meta.novelty import Neighbours
from mtirl_algos.trainers.meta.sources import check_size, read_sources
from mtirl_algos.trainers.quiet import quiet_logger
from mtirl_envs.errors import InputError, listing

_CONTEXT_RADIUS = 2.0  # the prior is a standard normal


class ContextAIRL(FastAIRL):
    """Learns from episodes of many tasks to give a new task's policy and reward at once, from one demonstration.

    An encoder turns an episode into a context z. It is trained first, with a policy π(a | s, z), by cloning. Then
    `FastAIRL` runs on the observation (s, z), with one generator and one reward for all tasks. So its own `policy` and
    `reward_test` read a context too. Those that `adapt` returns take the environment's own observations.

    Args:
        demonstrations: episodes in any form that `FastAIRL` takes, each of which counts as a task of its own. Or a
            mapping from task to episodes, in which the key None holds those without a label.
        env: the environment, in any form that `FastAIRL` takes. All tasks share its dynamics, and its reward is unused.
        context: the context's size, and how it is learned.
        rng: the source of all randomness.
        settings: how the policy and the reward are learned, in `train` and in `adapt`.
        device: where the networks run.
        log_dir: write TensorBoard logs here.
        custom_logger: gets imitation's keys.

    Raises:
        InputError: if the demonstrations do not fit the environment, show fewer than two tasks, or are past the
            limits: 20,000 episodes, a million steps in one, and 512 MiB in all with their contexts.

    Example:
        >>> mazes = [gym.make("mtirl/PointMaze-v0", task={"x": x, "y": 0.5}) for x in np.linspace(0, 0.5, 20)]
        >>> episodes = [demonstrate(maze, 1, seed)[0] for seed, maze in enumerate(mazes)]
        >>> meta = ContextAIRL(demonstrations=episodes, env=mazes[0], context=ContextSettings(encoder_updates=500))
        >>> check = meta.train(8192)
        >>> policy = meta.adapt(demonstrate(gym.make("mtirl/PointMaze-v0", task="middle"), 1, seed=99)).policy
    """

    kind = "context"
    _last_anchoring = 32
    venv: Any

    @progress_bar("Reading the demonstrations")
    def __init__(
        self,
        *,
        demonstrations: AnyEpisodes | Mapping[str | None, AnyEpisodes],
        env: AnyEnv,
        context: ContextSettings | None = None,
        rng: np.random.Generator | None = None,
        settings: AIRLSettings | None = None,
        device: str | th.device = "cpu",
        log_dir: PathLike | None = None,
        custom_logger: HierarchicalLogger | None = None,
    ) -> None:
        self.context_settings: ContextSettings = check_settings("context", context, ContextSettings)
        settings, size = check_settings("settings", settings, AIRLSettings), self.context_settings.size
        if not settings.hidden:
            raise InputError("Without a hidden layer, a context could only add a constant. Give hidden=(64, 64).")
        venv = ContextVecEnv(vectorize(env, settings.n_envs), size)
        sources, self._encoded = read_sources(demonstrations, venv.venv, size), False
        episodes = sources.episodes
        scales: Any = Scales.of(venv.venv.observation_space, venv.action_space, episodes)
        joined = Scale(np.append(scales.obs.center, [0] * size), np.append(scales.obs.radius, [_CONTEXT_RADIUS] * size))
        super().__init__(
            demonstrations=sources,
            venv=venv,
            settings=settings,
            rng=rng,
            device=device,
            scales=scales._replace(observation_space=venv.observation_space, obs=joined),
            custom_logger=custom_logger or quiet_logger(log_dir),
        )
        self._own_scales = True
        if limit := self.context_settings.slope_limit:
            # Under one limit for many columns, a reward would lean a little on each, and be sharp in none.
            self._slope_limit = limit * (max(column_kinds(scales.observation_space)[0].sum(), 2) / 2) ** 0.5
        self._adapt_seed = int(self.rng.integers(2**63))
        with self._seeded():
            landmarks = landmark_pairs(scales.observation_space, episodes)
            self.encoder = ContextEncoder(scales, landmarks, size).to(self.gen_algo.device)

    def set_demonstrations(self, demonstrations: AnyEpisodes | Mapping[str | None, AnyEpisodes]) -> None:
        """Replace the source tasks. An encoder that has been trained stays as it is.

        Args:
            demonstrations: in any form that the constructor takes.

        Raises:
            InputError: if they do not fit the environment.
        """
        sources = read_sources(demonstrations, self.venv.venv, self.context_settings.size)
        self._names, self._sources = list(sources), sources.episodes
        self._tasks = np.repeat(np.arange(len(sources)), [len(group) for group in sources.values()])
        self._encode_sources()

    def _encode_sources(self) -> None:
        self._contexts = np.zeros((len(self._names), self.context_settings.size), np.float32)
        if self._encoded:
            belief = self.encoder.encode(self._sources)
            self._contexts = belief.pooled(self._tasks).mean
            self._neighbours = Neighbours(belief.mean), Neighbours(self.encoder.moments(self._sources))
        self.venv.contexts = self._contexts[self._tasks]
        pairs = zip(self._sources, self.venv.contexts, strict=True)
        self.episodes = [replace(episode, obs=with_context(episode.obs, context)) for episode, context in pairs]
        self.samples.show(self.episodes, self._recorder.time_limit)

    @property
    def contexts(self) -> dict[str, np.ndarray]:
        """Each source task's context, by name. An episode without a label is ``"episode 0"``, and so on."""
        return dict(zip(self._names, self._contexts.copy(), strict=True))

    def pretrain(self, *, progress: bool = True) -> None:
        """Train the encoder and the policy by cloning, unless that is done. `train` begins with it.

        It takes no environment steps. After it alone, `adapt` gives a policy, but its reward is still untrained.

        Args:
            progress: show a bar, if standard error is a terminal.
        """
        if self._encoded:
            return
        settings = self.context_settings
        with progress_bar("Training the encoder", show=progress):
            with self._seeded():
                clone_with_context(self.encoder, self.policy, self._sources, self._tasks, settings, self.rng)
            self._encoded = True
            self._encode_sources()

    def train_gen(self, total_timesteps: int | None = None, learn_kwargs: Mapping[str, Any] | None = None) -> None:
        self.pretrain()
        super().train_gen(total_timesteps, learn_kwargs)

    def _warm_start(self) -> None:
        """`pretrain` has cloned the demonstrations."""

    def _clone(self, n_updates: int, rate: float) -> None:
        with policies.temporary_noise(self.policy, policies.CLONING_NOISE):
            super()._clone(n_updates, rate)

    def _draw_negatives(self, size: int) -> list[Minibatch]:
        """Beside the usual ones, demonstrated steps under another episode's context."""
        negatives, space, contexts = super()._draw_negatives(size), self.venv.venv.observation_space, self.venv.contexts
        if not (weight := self.context_settings.mismatch_weight):
            return negatives
        batch = self.samples.expert.draw(size, self.rng, weight)
        others = contexts[self.rng.integers(len(contexts), size=len(batch.steps.age))]
        obs, next_obs, endings = (
            with_context(without_context(rows, space), others[: len(rows)])
            for rows in (batch.steps.obs, batch.steps.next_obs, batch.endings)
        )
        return [*negatives, batch._replace(steps=batch.steps._replace(obs=obs, next_obs=next_obs), endings=endings)]

    def _price_endings(self) -> None:
        super()._price_endings()
        if not len(self.samples.draw_endings(1, self.rng)):
            # A constant changes no optimal policy here, but it drowns the rest when a learner normalises its rewards.
            shown = self.samples.expert.sample(self.demo_batch_size, self.rng)
            self.discriminator.ending.baseline.fill_(float(np.median(self.reward_test.step_rewards(shown))))

    def adapt(
        self,
        demonstrations: AnyEpisodes,
        make_env: AnyEnv | None = None,
        total_timesteps: int = 0,
        callback: Callable[[int], None] | None = None,
        *,
        rng: np.random.Generator | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_every: int = 10,
        progress: bool = True,
    ) -> Adaptation | RefiningAIRL:
        """Give a new task's policy and reward. The meta-learner is left as it was.

        Without steps, it warns if the demonstrations are unlike any that it trained on.

        Args:
            demonstrations: the new task's, in any form that `FastAIRL` takes. More of them sharpen the context.
            make_env: the environment in which to refine the two, in any form that `FastAIRL` takes.
            total_timesteps: the steps to take there.
            callback: called with each round's number when it ends.
            rng: by default, the same call gives the same result every time.
            checkpoint: a folder to save to, and to resume from.
            checkpoint_every: the rounds between saves.
            progress: show a bar, if standard error is a terminal.

        Returns:
            An `Adaptation` or, given `make_env`, a `FastAIRL`. Both have ``policy``, ``reward_test``, ``context``,
            ``context_std``, ``novelty`` and ``save``, and take the environment's own observations.

        Raises:
            InputError: if nothing has been trained, there are steps but no environment, or the demonstrations or the
                environment do not fit the sources' spaces.
        """
        if not self._encoded:
            raise InputError("ContextAIRL has learned nothing to adapt from. Call train() or load() first.")
        if make_env is None and total_timesteps != 0:
            raise InputError("To take steps, adapt needs the new task's environment. Give make_env.")
        own = self.venv.venv
        venv = own if make_env is None else vectorize(make_env, self.settings.n_envs)
        ours, theirs = ([one.observation_space, one.action_space] for one in (own, venv))
        if list(map(layout, ours)) != list(map(layout, theirs)):
            raise InputError(f"The new task has the spaces {listing(theirs)}, but the sources have {listing(ours)}.")
        check_size(episodes := one_tasks_episodes(demonstrations, "The new task"), venv, self.context_settings.size)
        episodes = check_demonstrations(episodes, venv, "The new task")
        task = self._infer(episodes)
        if task.novelty > 1 and total_timesteps == 0:
            warnings.warn(
                f"The demonstrations are unlike any that ContextAIRL trained on (novelty {task.novelty:.1f}), so the "
                "policy and the reward may be another task's. Give adapt an environment and steps, to refine them.",
                stacklevel=2,
            )
        if make_env is None:
            return task
        rng = rng or np.random.default_rng(self._adapt_seed)
        if total_timesteps != 0:
            with progress_bar("Adapting", show=progress):
                task.policy.load_state_dict(self._clone_new_task(episodes, task.context, rng))
        trainer = RefiningAIRL(task, episodes, venv, self.settings, self._slope_limit, rng)
        trainer.fine_tune(total_timesteps, callback, checkpoint, checkpoint_every, progress)
        return trainer

    def _clone_new_task(self, episodes: list[Episode], context: np.ndarray, rng: np.random.Generator) -> Any:
        weights = self.policy.state_dict(), self.discriminator.state_dict()
        policy, _ = saving.build_networks(super()._blueprint(), *weights, self.gen_algo.device)
        with seeded(rng, self.settings.threads), policies.temporary_noise(policy, policies.CLONING_NOISE):
            return clone_beside_sources(policy, context, Steps.of(episodes), self.samples.expert.steps, rng)

    def _infer(self, episodes: list[Episode]) -> Adaptation:
        belief = self.encoder.encode(episodes)
        descriptions = belief.mean, self.encoder.moments(episodes)
        novelty = np.median(np.max(list(map(Neighbours.novelty, self._neighbours, descriptions, strict=True)), axis=0))
        (context,), (std,) = belief.pooled(np.zeros(len(episodes), dtype=int))
        policy, reward = (fix_context(net.state_dict(), context) for net in (self.policy, self.discriminator))
        networks = saving.build_networks(self._blueprint(), policy, reward, self.gen_algo.device)
        return Adaptation(*networks, context, std, float(novelty), self.settings)

    def state_dict(self) -> dict[str, Any]:
        own = {"encoder": self.encoder.state_dict(), "encoded": self._encoded, "adapt_seed": self._adapt_seed}
        return super().state_dict() | own | {"task_names": self._names, "contexts": self._contexts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.encoder.load_state_dict(state["encoder"])
        self._encoded, self._adapt_seed = state["encoded"], state["adapt_seed"]
        self._encode_sources()
        super().load_state_dict(state)

    def _blueprint(self) -> dict[str, Any]:
        """That of one task's networks, whose observations have no context."""
        return saving.blueprint(self.policy, self.reward_test, self.settings, self.venv.venv.observation_space)

    def _identity(self) -> dict[str, Any]:
        shown = [identity.digest_episodes(self._sources), identity.digest([self._tasks]), self._names]
        return super()._identity() | {"demonstrations": shown, "context settings": self.context_settings}
