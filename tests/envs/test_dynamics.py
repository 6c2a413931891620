import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import IDS, dense
from scipy import ndimage

from mtirl_algos import grid_expert
from mtirl_algos.tabular import optimal_policy, policy_values
from mtirl_envs import CarTask, TabularMDP, as_mdp, generate_layout, make_vec
from mtirl_envs.errors import InputError


def test_a_move_slips_sideways_and_stops_at_walls_but_staying_never_slips():
    transitions = dense(gym.make(IDS[0], layout=[".#.", ".@.", "..."]).unwrapped.mdp)
    assert transitions[4, 0] == pytest.approx([0, 0, 0, 0.8, 0.1, 0, 0, 0.1, 0])
    assert transitions[0, 3] == pytest.approx(np.eye(9)[0])
    assert transitions[4, 4, 4] == 1


def test_a_step_pays_the_cell_that_it_starts_in_and_the_horizon_truncates():
    env = gym.make(IDS[0], layout=["@G_"], slip=0, horizon=3, task="gold")
    env.reset(seed=0)
    assert [env.step(2)[:4] for _ in range(3)] == [(1, -1, False, False), (2, 1, False, False), (2, 0, False, True)]


def test_stepping_earns_the_oracles_reference_value():
    env, policy = make_vec(IDS[0], 5000), grid_expert(gym.make(IDS[0]), optimal=True)
    states, total = env.reset(seed=0)[0], 0
    for step in range(100):
        states, rewards, *_ = env.step(policy[step, states].argmax(axis=1))
        total += rewards
    assert total.mean() == pytest.approx(73.063, abs=4 * total.std() / math.sqrt(5000))


@given(st.integers(1, 25), st.integers(3, 25), st.integers(0, 10**6))
def test_every_treasure_of_a_generated_layout_can_be_reached_without_lava(height, width, seed):
    layout = generate_layout(height, width, seed)
    cells = np.array([list(row) for row in layout])
    assert cells.shape == (height, width)
    assert set("@SG") <= set(cells.flat)
    assert ndimage.label(cells != "#")[1] == 1
    assert len(set(ndimage.label(~np.isin(cells, ["#", "L"]))[0][np.isin(cells, ["@", "S", "G"])])) == 1
    assert layout == generate_layout(height, width, seed)


@given(st.floats(0, 1), st.floats(-0.08, 0.08), st.floats(-2, 2))
def test_the_car_follows_the_papers_equations(x, v, force):
    car = gym.make(IDS[1], task=CarTask(70, -30, 0.2), velocity_penalty=0.5).unwrapped
    car.reset(seed=0)
    car.position, car.velocity = x, v
    v = np.clip(v + 0.0017 * np.clip(force, -1, 1) + 0.0028 * np.sin(2 * np.pi * x), -0.08, 0.08)
    x = np.clip(x + v, 0, 1)
    v = 0 if x in (0, 1) else v
    flag = 70 if x <= 0.2 else -30 if x >= 0.99 else 0
    observation, reward, terminated, _, info = car.step(np.array([force]))
    assert observation == pytest.approx([x, v], abs=1e-7)
    assert reward == pytest.approx(flag - 0.1 * force**2 - bool(flag) * 50 * abs(v) / 0.08)
    assert (terminated, info["success"]) == (bool(flag), flag > 0)


def test_the_variable_car_pays_the_colour_wherever_it_stands():
    env, sides = gym.make(IDS[2], task="blue"), set()
    for seed in range(20):
        observation, ended = env.reset(seed=seed)[0], False
        assert abs(observation[0] - 0.5) <= 0.05
        while not ended:
            observation, reward, ended, _, _ = env.step(np.sign(observation[1:2] + (-1) ** seed * 1e-9))
        at_blue = abs(observation[0] - observation[3]) < 0.1
        assert reward == pytest.approx((100 if at_blue else -100) - 0.1)
        sides.add((at_blue, observation[3] > 0.5))
    assert len(sides) == 4


def test_frozen_lake_converts_with_its_known_chance_of_success():
    mdp = as_mdp(gym.make("FrozenLake-v1"), horizon=2000)
    goal = np.eye(17)[15]
    assert mdp.start @ policy_values(mdp, optimal_policy(mdp, goal), goal) == pytest.approx(14 / 17, abs=1e-6)


def test_taxi_converts_with_its_own_starts():
    mdp = as_mdp(gym.make(next(name for name in gym.registry if name.startswith("Taxi"))))
    assert (mdp.n_states, np.count_nonzero(mdp.start), mdp.terminal.sum()) == (501, 300, 1)


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        ([0.5, 0.4], {}, "state 1, action 0 sum to 0.9"),
        ([np.nan, 1], {}, "state 1, action 0 hold nan"),
        ([-0.5, 1.5], {}, "hold -0.5"),
        ([0, 1], {"discount": 1}, "0.9999"),
        ([0, 1], {"horizon": 10**9}, "1,000,000, not 1000000000"),
        ([0, 1], {"start": [0.5, 0.1]}, "sum to 0.6"),
    ],
)
def test_a_bad_mdp_is_refused_with_the_place(row, settings, message):
    with pytest.raises(InputError, match=message):
        TabularMDP([[[1, 0]], [row]], **settings)
