"""The dynamics and rewards of the maze and the robots."""

from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import CHEETAH, MAZE, REACHER, mtirl, needs_mujoco

from mtirl_envs import make_vec
from mtirl_envs.errors import InputError

SPANS = {"left": (-0.1, 0.4), "right": (0.2, 0.6)}
PUSHES = st.lists(st.tuples(st.floats(-3, 3), st.floats(-3, 3), st.integers(1, 12)), min_size=1, max_size=12)


@given(st.sampled_from(list(SPANS)), PUSHES)
def test_the_ball_never_enters_a_wall_or_the_barrier_or_jumps(barrier, pushes):
    env = gym.make(MAZE, barrier=barrier).unwrapped
    before = env.reset(seed=0)[0]
    for *action, repeats in [(0, 1, 6), *pushes]:
        for _ in range(repeats):
            x, y = after = env.step(np.array(action, float))[0]
            assert after in env.observation_space and np.hypot(*after - before) < 0.05
            assert np.hypot(x - np.clip(x, *SPANS[barrier]), y - 0.3) > 0.05 - 1e-6
            before = after


@pytest.mark.parametrize(("barrier", "side", "height"), [("left", -1, 0.25), ("left", 1, 0.55), ("right", -1, 0.55)])
def test_only_the_open_side_leads_past_the_barrier(barrier, side, height):
    env = gym.make(MAZE, barrier=barrier)
    env.reset(seed=0)
    path = [env.step(np.array(action, float))[0] for action in 15 * [(side, 0)] + 20 * [(0, 1)]]
    assert path[-1] == pytest.approx((0.25 + 0.3 * side, height))


def test_a_long_action_moves_the_ball_one_full_step_and_the_distance_after_it_is_charged():
    env = gym.make(MAZE, task={"x": 0.1, "y": 0.5})
    start = env.reset(seed=0)[0]
    after, reward, *_ = env.step(np.array([-1.0, 1.0]))
    assert after - start == pytest.approx(np.array([-0.04, 0.04]) / 2**0.5, abs=1e-6)
    assert reward == pytest.approx(-np.hypot(*after - (0.1, 0.5)) - 0.002)


def beside_gymnasiums(env_id, their_id, task):
    """Both environments' steps from one state, under the same actions."""
    ours, theirs = gym.make(env_id, task=task), gym.make(their_id).unwrapped
    ours.reset(seed=4), theirs.reset(seed=4), ours.action_space.seed(0)
    actions = [ours.action_space.sample() for _ in range(30)]
    return [(action, ours.step(action), theirs.step(action)) for action in actions]


@needs_mujoco
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_the_arm_moves_as_gymnasiums_and_pays_the_distance_from_our_goal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for action, (obs, reward, *_), (theirs, *_) in beside_gymnasiums(REACHER, "Reacher-v5", {"x": -0.1, "y": 0.05}):
        fingertip = theirs[8:10] + theirs[4:6]
        np.testing.assert_allclose(obs, [*theirs[:4], *theirs[6:8], *fingertip], atol=1e-5)
        assert reward == pytest.approx(-np.hypot(*fingertip - (-0.1, 0.05)) - 0.01 * action @ action, abs=1e-6)


@needs_mujoco
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_the_cheetah_moves_as_gymnasiums_and_pays_the_miss_in_velocity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for action, (obs, reward, *_), (theirs, *_, info) in beside_gymnasiums(CHEETAH, "HalfCheetah-v5", "medium"):
        np.testing.assert_allclose(obs, theirs, atol=1e-5)
        assert reward == pytest.approx(-abs(info["x_velocity"] - 2) - 0.05 * action @ action, abs=1e-6)


@needs_mujoco
def test_the_robots_refuse_a_goal_out_of_reach_a_bad_action_and_the_array_form():
    with pytest.raises(InputError, match="distance from the shoulder"):
        gym.make(REACHER, task={"x": 0.2, "y": 0.2})
    with pytest.raises(InputError, match=r"shape \(6,\)"):
        gym.make(CHEETAH).unwrapped.step(np.zeros(2))
    with pytest.raises(InputError, match="no array form"):
        make_vec(CHEETAH, 2)


@pytest.mark.skipif(find_spec("mujoco"), reason="only an install without MuJoCo lacks it")
def test_a_robot_without_mujoco_names_the_extra(tmp_path):
    assert 'pip install ".[mujoco]"' in mtirl("demos", REACHER, "--out", tmp_path / "a.npz", code=2)
