"""What stands between the generator and the user's environment: the record, and the learned reward."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from imitation.rewards.reward_nets import RewardNet
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from mtirl_algos.data.observations import as_given, as_rows, by_name
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.conditioning import ContextVecEnv
from mtirl_algos.trainers.airl.environments import time_limit
from mtirl_algos.trainers.airl.vec_env import ArrayVecEnv, as_arrays, restart
from mtirl_envs.errors import InputError


class Recorder(VecEnvWrapper):
    """imitation's `BufferingWrapper` on arrays.

    While `recording`, it keeps the steps and cuts episodes at a horizon. It keeps no rewards, so no learner sees them.
    Their sum over an episode goes to the logs alone, as a `Monitor`'s would.

    Attributes:
        obs: every copy's observation, as rows.
        latest: the last step of every copy.
        stale: whether the next recording begins new episodes.
    """

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self._stepped: Any = venv
        self.time_limit, self.stale, self._horizon = time_limit(as_arrays(venv)), True, 0.0
        self._rows: list[tuple[np.ndarray, ...]] = []

    def reset(self) -> Any:
        self.obs, self._returns = as_rows(self._stepped.reset()).copy(), np.zeros(self.num_envs)
        self._age, self._head_start = np.zeros((2, self.num_envs), dtype=np.int64)
        self._left = self._traces()
        return as_given(self.obs)

    @property
    def _copies(self) -> Any:
        """The environments that are stepped, from under any contexts."""
        return self._stepped.venv if isinstance(self._stepped, ContextVecEnv) else self._stepped

    def _traces(self) -> tuple[object, object]:
        """Two objects, one of which a `VecEnv` replaces at every reset and at every step."""
        base = self._stepped.unwrapped
        return base.reset_infos[0], getattr(base, "actions", None)

    def _disturbed(self) -> bool:
        """Whether someone else has used the environments, as an evaluation does, since this left them."""
        return any(now is not then for now, then in zip(self._traces(), self._left, strict=True))

    def _step_aside(self) -> None:
        """Go on in copies of the environments where that is possible, so that the next evaluation cuts no episode."""
        if type(self._copies) in (ArrayVecEnv, DummyVecEnv):
            with suppress(TypeError):
                if isinstance(self._stepped, ContextVecEnv):
                    self._stepped.venv = copy.deepcopy(self._copies)
                else:
                    self._stepped = copy.deepcopy(self._copies)
                return
        advice = "Evaluate on other environments, or training will see only the first steps of episodes."
        warnings.warn(
            f"The trainer's venv was used between rounds, so its episodes begin again. {advice}", stacklevel=2
        )

    def seed(self, seed: int | None = None) -> Any:
        return self._stepped.seed(seed)

    @contextmanager
    def recording(self, horizon: float, rng: np.random.Generator, anew: bool = False) -> Iterator[None]:
        """Keep the steps that are taken meanwhile. With `anew`, episodes that are under way are given up."""
        seed = int(rng.integers(2**31))
        if self.stale:
            self._stepped, self.stale, anew = as_arrays(self.venv), False, True
        elif self._disturbed():
            self._step_aside()
            anew = True
        if anew:
            self.seed(seed)
            self.reset()
            if horizon < np.inf:
                # First episodes are cut at staggered times, so that every round sees all stages of an episode.
                self._head_start = np.arange(self.num_envs) * int(horizon) // self.num_envs
        elif isinstance(self._copies, ArrayVecEnv):
            # With fresh streams every round, a checkpoint need not hold them.
            self._copies.batch.streams.share(fresh := np.random.default_rng(seed))
            if isinstance(self._stepped, ContextVecEnv):
                self._stepped.rng = fresh
        self._horizon, self._rows = horizon, []
        try:
            yield
        finally:
            self._horizon = 0

    def step_async(self, actions: np.ndarray) -> None:
        if self._horizon and self._disturbed():
            raise InputError("The trainer's venv was used in the middle of a rollout. Evaluate on other environments.")
        self._actions = actions
        self._stepped.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, last, infos = self._stepped.step_wait()
        obs = as_rows(obs).copy()
        age, reached, terminated = self._age + 1, obs.copy(), last.copy()
        self._returns += rewards
        for row in last.nonzero()[0]:
            reached[row] = as_rows([infos[row]["terminal_observation"]])[0]
            if infos[row].get("TimeLimit.truncated"):
                terminated[row] = False
                self.time_limit = int(age[row] if self.time_limit == np.inf else max(self.time_limit, age[row]))
        # Resetting one copy would go behind the back of a VecEnvWrapper, so there episodes run their course.
        if self._horizon and isinstance(self._copies, ArrayVecEnv | DummyVecEnv | SubprocVecEnv):
            cut = ((age + self._head_start >= self._horizon) & ~last).nonzero()[0]
            obs, last = self._cut(cut, obs, last, infos) if len(cut) else (obs, last)
        for row in last.nonzero()[0]:
            whole = terminated[row] or not self._head_start[row] or age[row] >= self.time_limit
            if whole and not np.isnan(self._returns[row]):
                infos[row].setdefault("episode", {"r": self._returns[row], "l": age[row]})
            self._returns[row] = self._head_start[row] = 0
        self.latest = Steps(self.obs, self._actions.astype(self.action_space.dtype), reached, terminated, age)
        self.obs, self._age, self._left = obs, age * ~last, self._traces()
        if self._horizon:
            self._rows.append((*self.latest, last))
        return as_given(self.obs), rewards, last, infos

    def _cut(self, rows: np.ndarray, obs: Any, last: np.ndarray, infos: Any) -> tuple[np.ndarray, np.ndarray]:
        for row in rows:
            infos[row].update({"terminal_observation": as_given(obs[row].copy()), "TimeLimit.truncated": True})
        last[rows] = True
        obs[rows] = restart(self._stepped, rows)
        return obs, last

    def pop_steps(self) -> tuple[Steps, np.ndarray] | None:
        """The steps since the last call, by time and then by copy, and whether each was its episode's last."""
        if not self._rows:
            return None
        (*fields, last), self._rows = map(np.concatenate, zip(*self._rows, strict=True)), []
        steps = Steps(*fields)
        if not all(np.isfinite(values).all() for values in by_name(steps.next_obs).values()):
            raise InputError("The environment returned an observation that is not finite.")
        return steps, last

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"time_limit": self.time_limit}
        if self.stale or self._disturbed() or not isinstance(self._copies, ArrayVecEnv):
            return state
        return state | {"obs": self.obs, "age": self._age, "head_start": self._head_start, "batch": self._arrays()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Only our own environments can be put back in mid-episode. Others begin new episodes."""
        self.time_limit, self.stale, self._stepped = state["time_limit"], True, as_arrays(self.venv)
        if "batch" in state and isinstance(arrays := self._copies, ArrayVecEnv):
            self.obs, self._age, self._head_start = state["obs"], state["age"], state["head_start"]
            self.stale, self._returns = False, np.where(self._age, np.nan, 0)
            self._left = self._traces()
            for name, array in self._arrays().items():
                array[...] = state["batch"][name]
            # Some of those arrays derive from the saved tasks, and this environment keeps its own.
            arrays.batch.set_tasks(arrays.batch.tasks)

    def _arrays(self) -> dict[str, np.ndarray]:
        fields = vars(self._copies.batch).items()
        arrays = {name: field for name, field in fields if isinstance(field, np.ndarray) and field.dtype != object}
        return arrays | ({"contexts": self._stepped.shown} if isinstance(self._stepped, ContextVecEnv) else {})


class RewardWrapper(RewardVecEnvWrapper):
    """imitation's wrapper, except that the reward's `done` is a termination, and never a time limit."""

    def __init__(self, recorder: Recorder, reward: RewardNet) -> None:
        super().__init__(recorder, lambda *_: reward.predict_processed(*recorder.latest[:4]))

    def count(self, rewards: np.ndarray, last: np.ndarray) -> None:
        """Add steps that went round this wrapper to the episode returns that it logs."""
        for paid, ended in zip(rewards.reshape(-1, self.num_envs), last.reshape(-1, self.num_envs), strict=True):
            self._cumulative_rew += paid
            self.episode_rewards.extend(self._cumulative_rew[ended])
            self._cumulative_rew[ended] = 0
