import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from reference import SHAPES, episodes_of, listed

import mtirl_algos
from mtirl_algos import read_episodes, write_episodes
from mtirl_algos.data import episodes as reader
from mtirl_algos.data.episodes import as_episodes
from mtirl_envs.errors import InputError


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


def batch_of(episodes):
    """Transitions as imitation flattens them."""
    parts = [
        (one.obs[:-1], one.acts, one.obs[1:], (np.arange(len(one)) == len(one) - 1) & one.terminal, one.infos)
        for one in episodes
    ]
    return dict(
        zip(["obs", "acts", "next_obs", "dones", "infos"], map(np.concatenate, zip(*parts, strict=True)), strict=True)
    )


@given(SHAPES)
def test_batches_of_transitions_give_back_their_episodes_with_or_without_infos(shapes):
    whole = batch_of(episodes := episodes_of(shapes))
    for names in (list(whole), list(whole)[:4]):
        batches = ({name: whole[name][start : start + 4] for name in names} for start in range(0, len(whole["obs"]), 4))
        assert listed(as_episodes(batches)) == listed(episodes)


def test_cut_episodes_stay_apart_when_one_begins_where_the_last_stopped():
    env = gym.make("mtirl_envs:mtirl/ObjectGridworld-v0", layout=["@G"], horizon=3)
    episodes = mtirl_algos.demonstrate(env, 50, seed=0)
    assert any(one.obs[-1] == other.obs[0] for one, other in itertools.pairwise(episodes))
    assert listed(as_episodes([batch_of(episodes)])) == listed(episodes)


@pytest.mark.parametrize("layout", [["@G"], "paper"])
def test_shuffled_transitions_are_refused_however_few_the_states(layout):
    env = gym.make("mtirl_envs:mtirl/ObjectGridworld-v0", layout=layout, horizon=30)
    batch, order = batch_of(mtirl_algos.demonstrate(env, 10, seed=0)), np.random.default_rng(1).permutation(300)
    with pytest.raises(InputError, match="do not follow one another"):
        mtirl_algos.fit([{name: column[order] for name, column in batch.items()}], env)


def test_the_reader_drops_rewards():
    episodes = mtirl_algos.demonstrate(gym.make("mtirl_envs:mtirl/TwoFlagCarFixed-v0"), 1, seed=0)
    assert episodes[0].rews.sum() > 90 and as_episodes(episodes)[0].rews is None


ROW = {"obs": np.zeros(2), "acts": np.zeros(2), "next_obs": np.zeros(2), "dones": np.zeros(2)}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "expected a list of episodes, not NoneType"),
        ({"a": []}, "not dict"),
        ([3], "episode 0 is a int"),
        ([([[0, 1], [2]], [0])], "episode 0: observations and actions must be arrays"),
        ([ROW, {"obs": np.zeros(2)}], "every batch must have the same arrays"),
        ([ROW | {"acts": np.zeros(3)}], "the same number of rows"),
        ([{"obs": np.zeros(2), "acts": np.zeros(2)}], "lack acts, next_obs or dones"),
        (itertools.repeat(ROW), "go on past 1,000 steps"),
    ],
)
def test_what_is_no_demonstration_is_refused_with_its_cause(monkeypatch, given, message):
    monkeypatch.setattr(reader, "MAX_BATCHED_STEPS", 1000)
    with pytest.raises(InputError, match=message):
        as_episodes(given)
