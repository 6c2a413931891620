from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imitation.util.util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from mtirl_algos import ArrayVecEnv
from mtirl_algos.trainers.airl.environments import vectorize
from mtirl_algos.trainers.airl.vec_env import as_arrays
from mtirl_envs import TwoFlagCarFixed
from mtirl_envs.errors import InputError

CAR = "mtirl/TwoFlagCarFixed-v0"
TASKS = {
    "mtirl/ObjectGridworld-v0": ["silver", "gold", {"lava": 3}],
    CAR: ["left", "right", {"red_position": 0.3}],
    "mtirl/TwoFlagCarVariable-v0": ["red", "blue", {"red_reward": 7}],
}


@pytest.mark.parametrize("env_id", TASKS)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**31), limit=st.integers(45, 90))
def test_arrays_agree_with_dummy_vec_env_step_for_step_through_resets(env_id, seed, limit):
    make = partial(gym.make, env_id, max_episode_steps=limit)
    ours, theirs = ArrayVecEnv(make(), 3, TASKS[env_id]), DummyVecEnv([partial(make, task=t) for t in TASKS[env_id]])
    ours.seed(seed), theirs.seed(seed)
    obs = ours.reset()
    np.testing.assert_array_equal(obs, theirs.reset())
    rng, n_ended = np.random.default_rng(seed), 0
    for _ in range(200):
        # Pushing along the velocity reaches a flag.
        actions = rng.integers(5, size=3) if obs.ndim == 1 else np.sign(obs[:, 1:2] + 1e-9)
        (obs, *found, infos), (*expected, expected_infos) = ours.step(actions), theirs.step(actions)
        for mine, reference in zip([obs, *found], expected, strict=True):
            np.testing.assert_allclose(mine, reference, atol=1e-6)
        for info, reference in zip(infos, expected_infos, strict=True):
            ends = [each.pop("terminal_observation", -1) for each in (info, reference)]
            np.testing.assert_allclose(*ends, atol=1e-6)
            assert info == reference
        n_ended += found[1].sum()
    assert n_ended >= 6


def test_tasks_change_for_the_chosen_copies_only():
    venv, named = ArrayVecEnv(CAR, 3), TwoFlagCarFixed.named_tasks
    venv.env_method("set_task", "right", indices=[1])
    venv.set_options([{}, {}, {"task": "right"}])
    venv.reset()
    assert venv.get_attr("task") == [named["left"], named["right"], named["right"]]


class Reversed(TwoFlagCarFixed):
    def step(self, action):
        return super().step(-action)


@pytest.mark.parametrize(
    "make_env", [lambda: gym.wrappers.ClipAction(gym.make(CAR)), Reversed, partial(gym.make, "Pendulum-v1")]
)
def test_wrappers_subclasses_and_other_environments_are_never_bypassed(make_env):
    assert type(vectorize(make_env, 2)) is DummyVecEnv
    with pytest.raises(InputError, match="Use DummyVecEnv"):
        ArrayVecEnv(make_env(), 2)


def test_copies_that_differ_or_log_to_a_file_keep_their_own_steps(tmp_path):
    unlike = DummyVecEnv([partial(gym.make, CAR, start_noise=noise) for noise in (0.0, 0.1)])
    logging = DummyVecEnv([lambda: Monitor(gym.make(CAR), str(tmp_path))])
    assert as_arrays(unlike) is unlike and as_arrays(logging) is logging
    logging.close()


def test_imitations_vector_environment_becomes_arrays():
    venv = make_vec_env(CAR, rng=np.random.default_rng(0), n_envs=2, env_make_kwargs={"task": "right"})
    arrays = as_arrays(venv)
    assert isinstance(arrays, ArrayVecEnv) and arrays.batch.max_episode_steps == 999
    assert arrays.get_attr("task") == [TwoFlagCarFixed.named_tasks["right"]] * 2


def test_a_factory_must_make_new_environments():
    env = gym.make(CAR)
    for wrong in (lambda: env, CAR):
        with pytest.raises(InputError, match="new Gymnasium environment"):
            vectorize(wrong, 2)


@pytest.mark.parametrize("env", ["mtirl/ObjectGridworld-v0", gym.make("mtirl/TwoFlagCarFixed-v0")])
def test_render_tiles_a_frame_of_each_copy(env):
    venv = ArrayVecEnv(env, 2)
    venv.env_method("set_task", list(venv.batch.env.named_tasks)[1], indices=[1])
    venv.reset()
    first, second = venv.get_images()
    assert not np.array_equal(first, second)
    assert np.array_equal(venv.render(), np.vstack([first, second]))
