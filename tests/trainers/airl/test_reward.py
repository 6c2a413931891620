"""The reward, as a new learner meets it."""

import copy
import dataclasses
import runpy
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st
from imitation.rewards.reward_nets import RewardNet
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from reference import ROOT, Point, episodes_of, steer
from stable_baselines3.common.vec_env import DummyVecEnv

from mtirl_algos import FastAIRL, LearnedReward, RewardCheck, demonstrate, grid_expert, retrain
from mtirl_algos.trainers.airl import explorer
from mtirl_algos.trainers.airl.buffers import ReplayBuffer, Steps
from mtirl_envs.errors import InputError

CARTPOLE = partial(gym.make, "CartPole-v1", max_episode_steps=200)


def mean_return(env, policy):
    return np.mean([episode.rews.sum() for episode in demonstrate(env, 20, 1, policy=policy)])


def trained(make_env, act, steps):
    demonstrations = demonstrate(make_env(), 10, 0, policy=act)
    trainer = FastAIRL(demonstrations=demonstrations, venv=make_env, rng=np.random.default_rng(0))
    return trainer, trainer.train(steps)


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(ROOT / "examples" / "retrain_cartpole.py")


@pytest.fixture(scope="module")
def cartpole(example):
    return example["airl"], example["check"]


@pytest.fixture(scope="module")
def car(cars):
    trainer = cars.airl(demonstrations=cars.demos("left", 10), settings=None)
    trainer.train(80_000)
    return trainer


def test_the_cloned_policy_still_balances_within_the_steps_and_the_reward_passes_its_check(cartpole):
    trainer, check = cartpole
    assert mean_return(CARTPOLE(), trainer.policy) == 200 and trainer.num_timesteps == 120_000 // 4096 * 4096
    assert check.trusted and list(check.table.index) == ["random", "early", "newly trained"] and "passed" in str(check)


def test_a_new_policy_balances_on_that_reward_alone(example):
    assert np.mean(example["lengths"]) >= 180


def test_a_reward_that_prefers_failure_fails_the_check_until_those_steps_have_been_its_negatives(cartpole, tmp_path):
    cartpole[0].save(tmp_path)
    trainer = FastAIRL(demonstrations=cartpole[0].episodes, venv=CARTPOLE, rng=np.random.default_rng(0))
    trainer.load(tmp_path)
    assert trainer.check_reward().table.equals(cartpole[1].table)
    trainer.reward_test.step.mlp.head.weight.data.neg_()
    trainer.discriminator.ending.baseline.fill_(5)
    check = trainer.check_reward()
    assert not check.trusted and check.table["outranks"]["random"] and "failed" in str(check)
    trainer._find_rivals()
    drawn = np.concatenate([part.steps.obs for part in trainer._draw_negatives(1024)])
    random = {row.tobytes() for row in trainer.explorer.rivals["random"].obs}
    assert sum(row.tobytes() in random for row in drawn) > 80
    assert trainer.train(40_000).trusted


@pytest.mark.parametrize(("lead", "caught_up"), [(0.4, True), (0.6, False)])
def test_a_pass_says_so_when_no_learner_has_come_near_the_demonstrations(lead, caught_up):
    check = RewardCheck(pd.DataFrame({"lead": [1, 2, lead], "outranks": False}, ["random", "early", "newly trained"]))
    assert check.trusted and check.caught_up == caught_up == ("may fall short" not in str(check))


def test_a_short_run_says_that_its_reward_is_unchecked(cars):
    check = cars.airl().train(256)
    assert not check.trusted and "unchecked" in str(check)


def test_a_demonstrator_who_fails_in_the_end_teaches_staying_up_and_not_falling():
    make_env, rng = partial(gym.make, "CartPole-v1"), np.random.default_rng(0)
    trainer, _ = trained(make_env, lambda obs: int(obs[2] + obs[3] + rng.normal(0, 0.8) > 0), 80_000)
    env = LearnedReward(make_env(), trainer.reward_test)

    def value(act):
        return np.mean([one.rews @ 0.99 ** np.arange(len(one)) for one in demonstrate(env, 20, 1, policy=act)])

    assert all(episode.terminal for episode in trainer.episodes)
    assert value(trainer.policy) > value(lambda _: rng.integers(2)) + 5


def test_a_gridworld_reward_from_a_soft_demonstrator_plans_as_well_as_that_demonstrator():
    grid = gym.make("mtirl/ObjectGridworld-v0", task="gold")
    trainer, cells = trained(partial(gym.make, grid.spec), None, 200_000)[0], np.arange(grid.observation_space.n)
    best = grid_expert(grid, trainer.reward_test.predict(cells, 0 * cells, cells, cells < 0), optimal=True)[0].argmax(1)
    assert mean_return(grid, best.__getitem__) > mean_return(grid, None) > 0


def test_long_training_keeps_the_cloned_policy():
    trainer, _ = trained(Point, steer, 100_000)
    assert mean_return(Point(), trainer.policy) > 1.03 * mean_return(Point(), steer)


def test_imitations_wrapper_pays_no_ending_at_a_time_limit_and_the_right_one_at_either_flag(cars, car):
    venv = RewardVecEnvWrapper(DummyVecEnv([cars.env("left", max_episode_steps=5)]), car.reward_test.predict_processed)
    rewards, dones = zip(*(venv.step(np.zeros((1, 1), "f"))[1:3] for _ in range(5)), strict=True)
    assert dones[-1] and np.ptp(rewards) < 0.5
    endings = []
    for task in ("left", "right"):
        steps, paying = Steps.of(cars.demos(task, 1, 5)), LearnedReward(cars.env("left")(), car.reward_test)
        endings.append(car.reward_test.predict(*steps[:4])[-1])
        assert endings[-1] == paying._reward.predict(*steps[:4])[-1]
    assert endings[1] < endings[0] - 20


class Spy(RewardNet):
    def forward(self, state, action, next_state, done):
        return state[:, 0] + 10 * action[:, 0] + 100 * next_state[:, 0] + 1000 * done


@pytest.mark.parametrize(("limit", "terminates"), [(5, False), (999, True)])
def test_learned_reward_pays_each_step_as_the_environment_took_it(cars, limit, terminates):
    plain = cars.env("left", max_episode_steps=limit)()
    env = LearnedReward(copy.deepcopy(plain), Spy(plain.observation_space, plain.action_space))
    (true,), (paid,) = (demonstrate(one, 1, 0, policy=lambda obs: 3 * np.sign(obs[1:] - 1e-9)) for one in (plain, env))
    expected = true.obs[:-1, 0] + 10 * np.sign(true.acts[:, 0]) + 100 * true.obs[1:, 0]
    expected[-1] += 1000 * terminates
    np.testing.assert_allclose(paid.rews, expected, atol=1e-3)
    assert paid.terminal == terminates
    env.reset(), plain.reset()
    assert env.step(np.ones(1, "f"))[4]["original_env_rew"] == plain.step(np.ones(1, "f"))[1]


class Nearness(RewardNet):
    def forward(self, state, action, next_state, done):
        return -(next_state + 0.5).norm(dim=1)


def test_retrain_follows_the_given_reward_in_any_units_repeats_and_leaves_global_generators_alone():
    env = Point(unit=0.002, bound=1000)
    reward, before = Nearness(env.observation_space, env.action_space), th.get_rng_state()
    policy = retrain(reward, env, 1e5, seed=0)
    assert th.equal(th.get_rng_state(), before)
    finals = [episode.obs[-1] for episode in demonstrate(env, 10, 0, policy=policy)]
    np.testing.assert_allclose(finals, np.full((10, 2), -0.5), atol=0.15)
    th.testing.assert_close(*(retrain(reward, env, 512, seed=1).state_dict() for _ in range(2)), atol=0, rtol=0)


@pytest.mark.parametrize(
    "use", [lambda reward: LearnedReward(Point(), reward), lambda reward: retrain(reward, Point, 4096)]
)
def test_a_reward_of_other_spaces_or_a_whole_trainer_is_refused(cars, use):
    with pytest.raises(InputError, match="learned on the spaces"):
        use(cars.airl().reward_test)
    with pytest.raises(InputError, match="reward_test"):
        use(cars.airl())


@settings(max_examples=10)
@given(lengths=st.lists(st.integers(1, 6), min_size=1, max_size=3))
def test_stalled_steps_are_those_of_a_random_beginning_of_a_demonstration(lengths):
    steps = Steps.of(episodes_of([(length, False) for length in lengths]))
    drawn = ReplayBuffer(steps, 6).stalled(20_000, np.random.default_rng(0), 1).steps
    expected = sum(
        np.pad(np.full(stop, 1 / stop), (0, 6 - stop)) for length in lengths for stop in range(1, length + 1)
    )
    np.testing.assert_allclose(np.bincount(drawn.age - 1, minlength=6) / 20_000, expected / sum(lengths), atol=0.02)


def test_the_explorers_history_holds_all_its_rollouts_alike(cars, monkeypatch):
    monkeypatch.setattr(explorer, "_HISTORY", 2000)
    keeper, rng = cars.airl().explorer, np.random.default_rng(0)
    for number in range(20):
        keeper._remember(Steps(*np.full((5, 500), number)), rng)
        keeper.timesteps += 500
    np.testing.assert_allclose(np.bincount(keeper.history.age), 100, atol=30)


@pytest.mark.parametrize("stop", [3, 6])
def test_a_run_that_is_stopped_while_or_after_it_explores_resumes_exactly(cars, snapshot, tmp_path, stop):
    def interrupt(number):
        if number == stop:
            raise KeyboardInterrupt

    quick = dataclasses.replace(cars.tiny, n_envs=64, n_steps=64, batch_size=4096)
    unbroken, stopped, resumed = (cars.airl(demonstrations=cars.demos("left", 8), settings=quick) for _ in range(3))
    unbroken.train(8 * 4096)
    with pytest.raises(KeyboardInterrupt):
        stopped.train(8 * 4096, interrupt, checkpoint=tmp_path, checkpoint_every=1)
    resumed.train(8 * 4096, checkpoint=tmp_path)
    assert unbroken.explorer.timesteps == 4 * 4096 and snapshot(resumed) == snapshot(unbroken)
