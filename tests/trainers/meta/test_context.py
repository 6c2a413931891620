import dataclasses
import tracemalloc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from imitation.rewards.reward_nets import RewardNet
from reference import MAZE, Seen, balance, shown
from scipy import stats

from mtirl_algos import (
    AIRLSettings,
    ContextAIRL,
    ContextSettings,
    Episode,
    FastAIRL,
    demonstrate,
    load_policy,
    load_reward,
    maze_expert,
    retrain,
)
from mtirl_algos.data.observations import as_given
from mtirl_algos.experiments.car import replanned_return
from mtirl_algos.experiments.families import FAMILIES
from mtirl_algos.experiments.scoring import Scorer, acting, policy_return
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.conditioning import with_context
from mtirl_algos.trainers.meta.encoder import Belief
from mtirl_envs.errors import InputError

GRID, MAZES = "mtirl/ObjectGridworld-v0", FAMILIES["maze"]
FORMS = {
    "box": lambda: (make := partial(gym.make, MAZE), demonstrate(make(), 3, 0)),
    "terminating": lambda: (make := partial(gym.make, "mtirl/TwoFlagCarVariable-v0"), demonstrate(make(), 3, 0)),
    "discrete actions": lambda: (make := partial(gym.make, "CartPole-v1"), demonstrate(make(), 3, 0, policy=balance)),
    "discrete": lambda: (make := partial(gym.make, GRID), demonstrate(make(), 3, 0)),
    **{form: lambda form=form: (partial(Seen, form), shown(Seen(form), 3)) for form in ("dict", "image", "both")},
}
pytestmark = pytest.mark.filterwarnings("ignore:The demonstrations are unlike")


def outputs(policy, reward, steps):
    return policy.predict(as_given(steps.obs), deterministic=True)[0], reward.predict(*steps[:4])


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("reward", ["state", "state-action"])
@pytest.mark.parametrize("form", FORMS)
def test_a_tasks_networks_are_the_shared_ones_at_its_context_also_from_a_file(
    cars, tmp_path, monkeypatch, form, reward
):
    monkeypatch.setattr("reference.SIDE", 8)
    (make_env, episodes), settings = FORMS[form](), dataclasses.replace(cars.tiny, reward=reward)
    meta = cars.context(demonstrations=episodes, env=make_env, settings=settings)
    meta.train(512)
    task, steps = meta.adapt(episodes[1]), Steps.of(episodes)
    assert task.policy.observation_space.shape != meta.policy.observation_space.shape or form in ("dict", "both")
    assert (
        isinstance(task.reward_test, RewardNet) and task.reward_test.observation_space == make_env().observation_space
    )
    joined = steps._replace(
        obs=with_context(steps.obs, task.context), next_obs=with_context(steps.next_obs, task.context)
    )
    expected = outputs(meta.policy, meta.reward_test, joined)
    assert np.ptp(expected[1]) > 0.002
    meta.save(tmp_path / "all"), task.save(tmp_path / "one")
    assert_same(outputs(task.policy, task.reward_test, steps), expected)
    for place in [(tmp_path / "all", "episode 1"), (tmp_path / "one",)]:
        assert_same(outputs(load_policy(*place), load_reward(*place), steps), expected)
    unrefined = meta.adapt(episodes[1], make_env, 0)
    np.testing.assert_allclose(unrefined.reward_test.predict(*steps[:4]), expected[1], atol=2e-4, rtol=1e-4)
    assert meta.adapt(episodes[1], make_env, 256).num_timesteps == 256


@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(0.2, 2)), min_size=1, max_size=5))
def test_pooling_multiplies_the_gaussians(rows):
    grid = np.linspace(-20, 20, 8001)
    density = np.prod([stats.norm(*row).pdf(grid) for row in rows], axis=0)
    mean = np.average(grid, weights=density)
    expected = mean, np.average((grid - mean) ** 2, weights=density) ** 0.5
    pooled = Belief(*np.array([(9, 9), *rows]).T[..., None]).pooled(np.array([0] + [1] * len(rows)))
    assert (pooled.mean[1, 0], pooled.std[1, 0]) == pytest.approx(expected, abs=1e-4)


def test_labelled_episodes_share_a_context_and_the_others_each_have_their_own(cars):
    meta = cars.context(demonstrations={"left": cars.demos("left", 3), None: cars.demos("right")})
    meta.train(128)
    assert list(meta.contexts) == ["left", "episode 0", "episode 1"]
    assert [tuple(episode.obs[0, 2:]) for episode in meta.episodes] == [
        tuple(meta.contexts[name]) for name in ["left"] * 3 + ["episode 0", "episode 1"]
    ]
    np.testing.assert_allclose(meta.adapt(cars.demos("left", 3)).context, meta.contexts["left"], atol=1e-6)


def test_a_context_lasts_for_an_episode_and_every_source_gets_its_turn(cars):
    meta = cars.context(env=cars.env("left", max_episode_steps=20), settings=dataclasses.replace(cars.tiny, horizon=9))
    meta.train(512)
    steps = meta.samples.latest
    assert (steps.obs[:, 2:] == steps.next_obs[:, 2:]).all()
    assert set(map(tuple, steps.obs[:, 2:])) == set(map(tuple, meta.contexts.values()))


def test_adapt_takes_no_steps_leaves_the_meta_learner_unchanged_and_repeats(cars, snapshot):
    meta = cars.context()
    meta.train(512)
    before, new = snapshot(meta), cars.demos("left", 1, 5)
    meta.adapt(new).policy.action_net.bias.data += 1
    first, second = (meta.adapt(new, cars.env("left"), 256) for _ in range(2))
    assert isinstance(first, FastAIRL) and snapshot(first) == snapshot(second) and snapshot(meta) == before


def test_the_environments_task_and_reward_make_no_difference(cars):
    weights = []
    for task in ("left", "right"):
        meta = cars.context(env=cars.env(task))
        meta.train(512)
        weights.append(th.cat([one.flatten() for net in (meta.policy, meta.reward_test) for one in net.parameters()]))
    assert th.equal(*weights)


def test_a_checkpoint_of_other_labels_or_context_settings_is_refused(cars, tmp_path):
    cars.context().train(128, checkpoint=tmp_path)
    for change, cause in [
        ({"demonstrations": {task: cars.demos(task) for task in ("left", "right")}}, "demonstrations"),
        ({"context": ContextSettings(encoder_updates=9)}, "context settings"),
    ]:
        with pytest.raises(InputError, match=f"differs in its {cause}"):
            cars.context(**change).train(128, checkpoint=tmp_path)


def test_bad_input_is_refused_with_its_cause(cars):
    left, trained = cars.demos("left"), cars.context()
    trained.pretrain()
    for call, message in [
        (partial(cars.context, demonstrations={"left": left}), "at least two tasks"),
        (partial(cars.context, demonstrations={"left": left, "red": cars.demos("red")}), "Task 'red', episode 0"),
        (partial(cars.context, demonstrations={1: left, "1": left}), "the same name"),
        (partial(cars.context, env=gym.make("Blackjack-v1")), "Tuple"),
        (partial(cars.context, settings=AIRLSettings(hidden=())), "hidden layer"),
        (partial(cars.context, context={"size": 2}), r"ContextSettings\(...\)"),
        (partial(ContextSettings, size=0), "size must be"),
        (partial(cars.context().adapt, left), "Call train"),
        (partial(trained.adapt, left, total_timesteps=128), "Give make_env"),
        (partial(trained.adapt, cars.demos("red")), "The new task, episode 0"),
        (partial(trained.adapt, cars.demos("red"), cars.env("red"), 128), "The new task has the spaces"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("form", "n_episodes", "length", "message"),
    [
        ("box", 20_001, 1, "20,001 episodes or more, but ContextAIRL takes 20,000"),
        ("box", 2, 1_000_001, "has 1,000,001 steps, but ContextAIRL takes 1,000,000"),
        # Four float32 numbers a step, and four in its context: 2²⁹ / 32.
        ("box", 20_000, 1000, "have 20,000,000 steps, but ContextAIRL takes 16,777,216"),
        # 36 × 36 × 3 pixels and two actions: 50,000,000 // 3,890.
        ("image", 2, 13_000, "has 13,000 steps, but ContextAIRL takes 12,853"),
        ("image", 13_000, 1, "13,000 episodes, but ContextAIRL takes 12,853"),
    ],
)
def test_demonstrations_past_a_limit_are_refused_before_they_are_copied(cars, form, n_episodes, length, message):
    make_env, few = FORMS[form]()
    obs, acts = (np.broadcast_to(rows[0], (length + 1, *rows.shape[1:])) for rows in (few[0].obs, few[0].acts))
    many, meta = [Episode(obs, acts[1:], False)] * n_episodes, cars.context(demonstrations=few, env=make_env)
    meta.pretrain()
    tracemalloc.start()
    try:
        for call in (lambda: cars.context(demonstrations=many, env=make_env), lambda: meta.adapt(many)):
            with pytest.raises(InputError, match=message):
                call()
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_the_largest_context_trains_and_adapts(cars):
    meta = cars.context(context=ContextSettings(size=256, encoder_updates=8))
    meta.train(256)
    assert meta.adapt(cars.demos("left"), cars.env("left"), 128).context.shape == (256,)
    with pytest.raises(InputError, match="from 1 to 256"):
        ContextSettings(size=257)


@pytest.mark.skipif(th.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_all_networks_go_to_the_cpu_and_asking_for_one_warns(cars):
    assert cars.context(device="auto").encoder.landmarks.device.type == "cpu"
    with pytest.warns(UserWarning, match="finds no GPU"):
        cars.context(device="cuda").train(128)
    with pytest.raises(InputError, match="device must be"):
        cars.context(device="gpu")


def test_new_goals_in_the_maze_are_learned_at_once_and_distant_ones_are_flagged_and_then_refined():
    sources, distant = MAZES.draw("beyond", 120, 1, seed=0)
    episodes = [demonstrate(gym.make(MAZE, task=task), 1, seed)[0] for seed, task in enumerate(sources)]
    meta = ContextAIRL(demonstrations=episodes[:100], env=gym.make(MAZE), rng=np.random.default_rng(0))
    assert meta.train(131_072).trusted
    for goal, episode in list(zip(sources, episodes, strict=True))[100:103]:
        task, moved = meta.adapt(episode), Scorer(MAZES.problem(goal, barrier="right"), 0)
        assert task.novelty < 1 and Scorer(MAZES.problem(goal), 0)(acting(task.policy)) > 0.95
        assert (
            moved(maze_expert(moved.problem.make_env(), task.reward_test.predict)) > 0.92 > moved(acting(task.policy))
        )
    assert moved(acting(retrain(task.reward_test, moved.problem.make_env, 100_000, seed=0))) > 0.7
    several = meta.adapt(demonstrate(gym.make(MAZE, task=goal), 4, 0))
    assert (several.context_std < 0.7 * task.context_std).all()

    score = Scorer(MAZES.problem(distant[0]), 0)
    new = demonstrate(score.problem.make_env(), 1, 0)
    with pytest.warns(UserWarning, match="unlike any"):
        guess = meta.adapt(new)
    refined = meta.adapt(new, score.problem.make_env, 65_536)
    assert 1 - score(acting(refined.policy)) < (1 - score(acting(guess.policy))) / 2


def test_unlabelled_variable_cars_are_told_apart_by_colour_and_not_by_side(cars):
    episodes = cars.demos("red", 32) + cars.demos("blue", 32, seed=1)
    meta = cars.context(demonstrations=episodes, env=cars.env("red"), settings=None, context=None)
    meta.train(200_000)
    for colour in ("red", "blue"):
        task = meta.adapt(cars.demos(colour, 1, seed=9), cars.env(colour))
        assert policy_return(cars.env(colour), task, seed=0) >= 90
        assert replanned_return(cars.env(colour), task, seed=0) >= 90
