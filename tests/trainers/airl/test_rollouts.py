import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from reference import SHAPES, episodes_of
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor

from mtirl_algos import Episode, demonstrate
from mtirl_algos.trainers.airl.buffers import ReplayBuffer, Steps
from mtirl_algos.trainers.airl.checks import check_demonstrations
from mtirl_algos.trainers.airl.environments import vectorize
from mtirl_algos.trainers.airl.rollouts import Recorder
from mtirl_envs.errors import InputError

BOX = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("obs", "acts", "message"),
    [
        (np.zeros((3, 5)), [0, 1], r"shape \(5,\)"),
        ([[0, 0], [0, np.nan], [0, 0]], [0, 1], "step 1: the observation .* is not finite"),
        ([[0, 0], [0, 0], [0, 7]], [0, 1], "step 2: the observation .* is outside"),
        (np.zeros((3, 2)), [0, 2], "step 1: the action 2 is outside"),
        (np.zeros((3, 2)), [0.5, 1], "step 0: the action 0.5 is outside"),
        (np.zeros((2, 2)), [0, 1], "lacks its final observation"),
    ],
)
def test_demonstrations_that_do_not_fit_the_spaces_are_refused(obs, acts, message):
    with pytest.raises(InputError, match=message):
        check_demonstrations([Episode(obs, acts, True)], with_spaces(BOX, spaces.Discrete(2)))


def with_spaces(observations, actions):
    env = gym.Env()
    env.observation_space, env.action_space = observations, actions
    return DummyVecEnv([lambda: env])


def test_observations_a_little_outside_are_kept_and_actions_are_clipped():
    obs, acts = np.zeros((201, 2)), np.tile([[3.0, -0.5]], (200, 1))
    obs[:150, 0], obs[7, 1] = 1.2, -6
    (episode,) = check_demonstrations((obs, acts), with_spaces(BOX, BOX))
    assert (episode.obs == obs.astype("f")).all() and (episode.acts == [1, -0.5]).all()


@pytest.mark.parametrize(("obs", "act", "name"), [(1.9, 0, "observation"), (0, 50, "action")])
def test_demonstrations_that_mostly_lie_outside_are_another_environments(obs, act, name):
    with pytest.raises(InputError, match=f"step 0: the {name} .* in its units"):
        check_demonstrations((np.full((201, 2), obs), np.full((200, 2), act)), with_spaces(BOX, BOX))


def test_mountain_cars_demonstrations_are_refused_for_our_car_of_the_same_shapes(cars):
    episodes = demonstrate(gym.make("MountainCarContinuous-v0"), 2, 0, policy=lambda obs: np.sign(obs[1:] + 1e-9))
    with pytest.raises(InputError, match="recorded in this environment"):
        cars.airl(demonstrations=episodes)


def test_stacked_frames_are_accepted_whatever_order_their_bounds_are_in():
    space = spaces.Box(np.float32([-100, -0.01]), np.float32([100, 0.01]))
    stacked = VecFrameStack(with_spaces(space, BOX), 2)
    assert check_demonstrations((np.tile([50, 0, 50, 0], (3, 1)), np.zeros((2, 2))), stacked)


@given(shapes=SHAPES, horizon=st.integers(2, 20))
def test_the_absorbed_share_is_that_of_episodes_padded_step_by_step(shapes, horizon):
    padded = [resting for n, end in shapes for resting in ([False] * n + [True] * horizon * end)[:horizon]]
    assert ReplayBuffer(Steps.of(episodes_of(shapes)), horizon).absorbed == pytest.approx(np.mean(padded))


def test_final_states_are_drawn_by_how_long_episodes_rest_in_them():
    episodes = episodes_of([(1, True), (7, True)])
    endings = ReplayBuffer(Steps.of(episodes), 10).draw(40_000, np.random.default_rng(0)).endings
    assert (endings == episodes[0].obs[-1]).all(1).mean() == pytest.approx(9 / 12, abs=0.02)


def record(venv, act, n_steps, horizon):
    recorder = Recorder(venv)
    with recorder.recording(horizon, np.random.default_rng(0)):
        for _ in range(n_steps):
            recorder.step(act(recorder.obs))
    return recorder, *recorder.pop_steps()


def test_episodes_are_cut_at_the_horizon_alike_with_and_without_arrays(cars):
    (_, steps, last), (_, expected, expected_last) = (
        record(vectorize(make, 3), lambda obs: np.sign(obs[:, 1:2] + 1e-9), 200, 70)
        for make in (cars.env("red"), lambda: gym.Wrapper(cars.env("red")()))
    )
    for found, reference in zip([*steps, last], [*expected, expected_last], strict=True):
        np.testing.assert_allclose(found, reference, atol=1e-6)
    assert steps.age.max() <= 70 and steps.terminated.any() and (last & ~steps.terminated).any()
    assert np.abs(steps.next_obs - steps.obs)[:, 0].max() <= 0.08 + 1e-6


def test_a_time_limit_that_no_spec_states_is_found_out_and_is_no_termination():
    venv = VecMonitor(DummyVecEnv([lambda: gym.make("mtirl/ObjectGridworld-v0", horizon=7)]))
    recorder, steps, last = record(venv, lambda obs: np.array([4]), 20, 100)
    assert recorder.time_limit == 7 and np.flatnonzero(last).tolist() == [6, 13] and not steps.terminated.any()
