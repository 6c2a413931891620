import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from imitation.data.rollout import flatten_trajectories
from imitation.data.types import Trajectory
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from mtirl_algos import Episode, read_episodes, write_episodes
from mtirl_algos.trainers.airl.demonstrations import check_demonstrations
from mtirl_algos.trainers.airl.experience import Collector, Occupancy, Steps
from mtirl_algos.trainers.airl.vec_env import vectorize
from mtirl_envs.errors import InputError

BOX = spaces.Box(-1, 1, (2,))
SHAPES = st.lists(st.tuples(st.integers(3, 12), st.booleans()), min_size=1, max_size=6)


def episodes_of(shapes):
    rng = np.random.default_rng(0)
    return [Episode(rng.random((n + 1, 2), np.float32), rng.random((n, 2), np.float32), end) for n, end in shapes]


def listed(episodes):
    return [(episode.obs.tolist(), episode.acts.tolist(), episode.terminal) for episode in episodes]


@given(first=SHAPES, second=SHAPES)
def test_episodes_survive_their_file(tmp_path_factory, first, second):
    path, given = tmp_path_factory.mktemp("demos") / "demos.npz", {"b": episodes_of(first), "a": episodes_of(second)}
    write_episodes(path, given)
    assert [(task, listed(group)) for task, group in read_episodes(path).items()] == [
        (task, listed(group)) for task, group in given.items()
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [10**12]}, "lengths calls for"),
        ({"lengths": [-2]}, "positive whole number"),
        ({"terminated": [True, False]}, "must each have 1 entries"),
        ({"obs": [[0.0], [np.nan], [0.0]]}, "episode 0, step 1"),
        ({"task": np.array([{}], dtype=object)}, "plain arrays"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, change, message):
    good = {"obs": np.zeros((3, 1)), "acts": np.zeros((2, 1)), "lengths": [2], "terminated": [True], "task": ["a"]}
    np.savez(tmp_path / "demos.npz", **(good | change))
    with pytest.raises(InputError, match=message):
        read_episodes(tmp_path / "demos.npz")


@given(SHAPES)
def test_flattened_transitions_give_back_their_episodes(shapes):
    episodes = episodes_of(shapes)
    flat = flatten_trajectories([Trajectory(each.obs, each.acts, None, each.terminal) for each in episodes])
    assert listed(check_demonstrations(flat, BOX, BOX)) == listed(episodes)


@pytest.mark.parametrize(
    ("obs", "acts", "message"),
    [
        (np.zeros((3, 5)), [0, 1], r"shape \(5,\)"),
        ([[0, 0], [0, np.nan], [0, 0]], [0, 1], "step 1: the observation .* is not finite"),
        ([[0, 0], [0, 0], [0, 7]], [0, 1], "step 2: the observation .* is outside"),
        (np.zeros((3, 2)), [0, 2], "step 1: the action 2 is outside"),
        (np.zeros((3, 2)), [0.5, 1], "step 0: the action 0.5 is outside"),
        (np.zeros((2, 2)), [0, 1], "one more observation"),
    ],
)
def test_demonstrations_that_do_not_fit_the_spaces_are_refused(obs, acts, message):
    with pytest.raises(InputError, match=message):
        check_demonstrations([Episode(obs, acts, True)], BOX, spaces.Discrete(2))


@given(shapes=SHAPES, horizon=st.integers(2, 20))
def test_the_absorbed_share_is_that_of_episodes_padded_step_by_step(shapes, horizon):
    padded = [resting for n, end in shapes for resting in ([False] * n + [True] * horizon * end)[:horizon]]
    assert Occupancy(Steps.of(episodes_of(shapes)), horizon).absorbed == pytest.approx(np.mean(padded))


def test_final_states_are_drawn_by_how_long_episodes_rest_in_them():
    episodes = episodes_of([(1, True), (7, True)])
    endings = Occupancy(Steps.of(episodes), 10).draw(40_000, np.random.default_rng(0)).endings
    assert (endings == episodes[0].obs[-1]).all(1).mean() == pytest.approx(9 / 12, abs=0.02)


def test_episodes_are_cut_at_the_horizon_alike_with_and_without_arrays(cars):
    plain, wrapped = cars.env("red"), lambda: gym.Wrapper(cars.env("red")())
    (steps, last), (expected, expected_last) = (
        Collector(vectorize(make, 3)).collect(
            lambda obs: np.sign(obs[:, 1:2] + 1e-9), 200, 70, np.random.default_rng(0)
        )
        for make in (plain, wrapped)
    )
    for found, reference in zip([*steps, last], [*expected, expected_last], strict=True):
        np.testing.assert_allclose(found, reference, atol=1e-6)
    assert steps.age.max() <= 70 and steps.terminated.any() and (last & ~steps.terminated).any()


def test_a_time_limit_that_no_spec_states_is_found_out_and_is_no_termination():
    venv = VecMonitor(DummyVecEnv([lambda: gym.make("mtirl/ObjectGridworld-v0", horizon=7)]))
    collector = Collector(venv)
    steps, last = collector.collect(lambda obs: np.array([4]), 20, 100, np.random.default_rng(0))
    assert collector.time_limit == 7 and np.flatnonzero(last).tolist() == [6, 13] and not steps.terminated.any()
