import gymnasium as gym
import numpy as np
import pytest

from mtirl_algos import car_expert
from mtirl_algos.experiments.adversarial import true_return
from mtirl_envs.errors import InputError


@pytest.mark.parametrize("task", ["left", "right", "red", "blue"])
def test_the_expert_returns_97_on_every_named_task(cars, task):
    assert true_return(cars.env(task), car_expert(cars.env(task)()), seed=0) >= 97


@pytest.mark.parametrize(
    ("task", "keywords", "prize"),
    [
        ("right", {"num_peaks": 3}, 100),
        ("left", {"velocity_penalty": 1.0}, 100),
        ({"red_reward": 20, "blue_reward": 50, "red_position": 0.3, "blue_position": 0.8}, {}, 50),
        ({"red_reward": -5, "blue_reward": -5}, {}, 0),
    ],
)
def test_the_expert_comes_close_to_the_best_prize_of_other_cars(cars, task, keywords, prize):
    make_env = cars.env(task, **keywords)
    assert prize - 4 <= true_return(make_env, car_expert(make_env()), seed=0) <= prize


def test_a_given_reward_takes_the_place_of_the_tasks(cars):
    rightward = car_expert(cars.env("left")(), lambda obs, acts, next_obs, ended: ended * (next_obs[:, 0] - 0.5), 0.99)
    assert true_return(cars.env("right"), rightward, seed=0) > 90


def test_bad_environments_rewards_and_observations_are_refused(cars):
    with pytest.raises(InputError, match="two-flag cars"):
        car_expert(gym.make("Pendulum-v1"))
    with pytest.raises(InputError, match="finite numbers"):
        car_expert(cars.env("left")(), lambda obs, *rest: obs[:, 0] * np.nan)
    with pytest.raises(InputError, match=r"shape \(n, 4\)"):
        car_expert(cars.env("red")())(np.zeros((3, 2)))
