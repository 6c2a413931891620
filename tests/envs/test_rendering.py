import gymnasium as gym
import numpy as np
import pytest
from reference import ARRAY_IDS, CHEETAH, IDS, MAZE, REACHER, needs_mujoco

from mtirl_envs import generate_layout, make_vec
from mtirl_envs.errors import InputError
from mtirl_envs.rendering.canvas import AGENT, HEADER, INK


def pixels_like(frame, color):
    return np.argwhere(np.abs(frame.astype(int) - color).max(axis=2) < 8)


def test_the_agent_is_drawn_in_its_cell():
    env = gym.make(IDS[0], layout=["@..", "..G"], slip=0, render_mode="rgb_array")
    env.reset(seed=0)
    env.step(1), env.step(2)
    frame = env.render()
    row, column = (pixels_like(frame, AGENT).mean(axis=0) - (HEADER, 0)) / (frame.shape[1] / 3)
    assert (row, column) == pytest.approx((1.5, 1.5), abs=0.05)


def test_flags_are_drawn_on_the_sides_that_the_observation_gives():
    env = gym.make(IDS[2], render_mode="rgb_array")
    for seed in range(4):
        observation, frame = env.reset(seed=seed)[0], env.render()
        red = pixels_like(frame, (214, 48, 39))[:, 1].mean() / frame.shape[1]
        assert red == pytest.approx(observation[2], abs=0.15)


@pytest.mark.parametrize(("barrier", "blocked"), [("left", [True, False]), ("right", [False, True])])
def test_the_maze_is_drawn_with_its_ball_and_its_barrier_in_place(barrier, blocked):
    env = gym.make(MAZE, barrier=barrier, render_mode="rgb_array")
    observation, frame = env.reset(seed=0)[0], env.render()[HEADER:]
    ink = pixels_like(frame, INK)
    # The walls' outer faces are at −0.12 and 0.62.
    first, zoom = ink.min(), np.ptp(ink) / 0.74
    row, column = (pixels_like(frame, AGENT).mean(axis=0) - first) / zoom
    assert (column - 0.12, 0.62 - row) == pytest.approx(observation, abs=0.005)
    places = [[round(first + zoom * 0.32), round(first + zoom * (x + 0.12))] for x in (0.05, 0.5)]
    assert [place in ink.tolist() for place in places] == blocked


@needs_mujoco
def test_the_robots_are_drawn_where_their_limbs_are():
    arm, runner = (gym.make(env_id, render_mode="rgb_array") for env_id in (REACHER, CHEETAH))
    arm.reset(seed=0), runner.reset(seed=0)
    for _ in range(12):
        elbow = arm.step(np.array([0.2, 0]))[0][[0, 2]]
    frame = arm.render()[HEADER:]
    down, right = pixels_like(frame, AGENT).mean(axis=0) - len(frame) / 2
    assert np.array([right, -down]) / np.hypot(right, down) == pytest.approx(elbow, abs=0.1) and elbow[1] > 0.5
    height, length = np.ptp(pixels_like(runner.render(), AGENT), axis=0)
    assert length > 1.3 * height > 100


def test_an_overlay_changes_the_picture_until_it_is_removed():
    grid = gym.make(IDS[0], render_mode="rgb_array").unwrapped
    grid.reset(seed=0)
    frames = []
    for overlay in [{}, {"reward": grid.state_rewards()}, {"policy": np.eye(5)[np.arange(81) % 5]}, {}]:
        grid.set_overlay(**overlay)
        frames.append(grid.render().tobytes())
    assert len(set(frames)) == 3
    assert frames[0] == frames[3]
    with pytest.raises(InputError, match=r"\(81,\)"):
        grid.set_overlay(np.zeros(80))


def test_ansi_shows_the_agent_the_task_and_the_return():
    env = gym.make(IDS[0], layout=["@.G"], slip=0, task="gold", render_mode="ansi")
    env.reset(seed=0)
    env.step(2)
    assert env.render() == "task: gold, step 1, return -1.0\n@AG\n"


@pytest.mark.parametrize("shape", [(1, 3), (40, 3), (300, 300)])
def test_any_grid_gives_a_picture_of_even_sides_that_fits_a_screen(shape):
    env = gym.make(IDS[0], layout=generate_layout(*shape, seed=0), render_mode="rgb_array")
    env.reset(seed=0)
    assert all(side % 2 == 0 and side <= 1100 for side in env.render().shape[:2])


@pytest.mark.parametrize("env_id", ARRAY_IDS)
def test_a_vector_form_draws_each_copy_as_a_single_environment_would(env_id):
    copies, single = make_vec(env_id, 2, render_mode="rgb_array"), gym.make(env_id, render_mode="rgb_array")
    copies.reset(seed=0), single.reset(seed=1)
    assert np.mean(copies.render()[1][HEADER:] != single.render()[HEADER:]) < 1e-3
