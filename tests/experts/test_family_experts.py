import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import CHEETAH, MAZE, REACHER, needs_mujoco

from mtirl_algos import demonstrate, maze_expert
from mtirl_envs import sample_tasks
from mtirl_envs.errors import InputError


def on_sampled_task(env_id, seed, **options):
    (task,), _ = sample_tasks(gym.make(env_id), 1, seed=seed)
    return task, demonstrate(gym.make(env_id, task=task, **options), 1, seed)[0]


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([("left", 0.45), ("right", 0.15)]))
def test_the_mazes_expert_takes_about_the_shortest_way_round_the_barrier(seed, layout):
    (barrier, gap), near = layout, 0.02
    task, episode = on_sampled_task(MAZE, seed, barrier=barrier)
    distances, start = np.hypot(*(episode.obs - (task.x, task.y)).T), episode.obs[0]
    through_gap = np.hypot(*start - (gap, 0.3)) + np.hypot(task.x - gap, task.y - 0.3)
    assert (distances < near).argmax() <= through_gap / 0.04 + 2 and distances[-50:].max() < 0.01


def test_it_plans_for_another_reward_and_refuses_a_broken_one():
    env = gym.make(MAZE)
    act = maze_expert(env, lambda obs, acts, after, done: -np.hypot(*(after - (0.5, 0.1)).T))
    (episode,) = demonstrate(env, 1, 0, policy=lambda obs: act(obs[None])[0])
    assert episode.obs[-1] == pytest.approx((0.5, 0.1), abs=0.01)
    with pytest.raises(InputError, match="finite numbers"):
        maze_expert(env, lambda obs, *_: np.full(len(obs), np.nan))
    with pytest.raises(InputError, match="point maze"):
        maze_expert(gym.make("CartPole-v1"))


@needs_mujoco
@given(st.integers(0, 10**6))
def test_the_arms_expert_puts_the_fingertip_on_any_goal(seed):
    task, episode = on_sampled_task(REACHER, seed)
    assert episode.obs[-1, 6:] == pytest.approx((task.x, task.y), abs=0.003)


@needs_mujoco
@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_the_cheetahs_expert_keeps_to_any_velocity_upright(seed):
    task, episode = on_sampled_task(CHEETAH, seed)
    assert episode.obs[50:, 8].mean() == pytest.approx(task.velocity, abs=0.15) and abs(episode.obs[:, 1]).max() < 1
