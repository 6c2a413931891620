from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from mtirl_algos import car_expert
from mtirl_algos.experts.runner import make_copies, run_episodes
from mtirl_envs.errors import InputError


def car(task, **keywords):
    return partial(
        gym.make, f"mtirl/TwoFlagCar{'Variable' if task in ('red', 'blue') else 'Fixed'}-v0", task=task, **keywords
    )


def true_return(make_env, act):
    return np.mean([one.rews.sum() for one in run_episodes(make_copies(make_env, 100), act, np.random.default_rng(0))])


@pytest.mark.parametrize("task", ["left", "right", "red", "blue"])
def test_the_expert_returns_97_on_every_named_task(task):
    assert true_return(car(task), car_expert(car(task)())) >= 97


@pytest.mark.parametrize(
    ("task", "keywords", "prize"),
    [
        ("right", {"num_peaks": 3}, 100),
        ("left", {"velocity_penalty": 1.0}, 100),
        ({"red_reward": 20, "blue_reward": 50, "red_position": 0.3, "blue_position": 0.8}, {}, 50),
        ({"red_reward": -5, "blue_reward": -5}, {}, 0),
    ],
)
def test_the_expert_comes_close_to_the_best_prize_of_other_cars(task, keywords, prize):
    make_env = car(task, **keywords)
    assert prize - 4 <= true_return(make_env, car_expert(make_env())) <= prize


def test_a_given_reward_takes_the_place_of_the_tasks():
    rightward = car_expert(car("left")(), lambda obs, acts, next_obs, ended: ended * (next_obs[:, 0] - 0.5), 0.99)
    assert true_return(car("right"), rightward) > 90


def test_bad_environments_rewards_and_observations_are_refused():
    with pytest.raises(InputError, match="two-flag cars"):
        car_expert(gym.make("Pendulum-v1"))
    with pytest.raises(InputError, match="finite numbers"):
        car_expert(car("left")(), lambda obs, *rest: obs[:, 0] * np.nan)
    with pytest.raises(InputError, match=r"shape \(n, 4\)"):
        car_expert(car("red")())(np.zeros((3, 2)))
