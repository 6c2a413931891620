import copy
import dataclasses
import tempfile
import weakref
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from imitation.algorithms.adversarial.airl import AIRL
from imitation.data import rollout
from imitation.rewards.reward_nets import BasicShapedRewardNet
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from reference import balance
from scipy import stats
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from mtirl_algos import AIRLSettings, ArrayVecEnv, FastAIRL, demonstrate
from mtirl_algos.experiments.car import replanned_return
from mtirl_algos.experiments.pendulum import pendulum_problem
from mtirl_algos.experiments.scoring import Problem, policy_return, random_return, true_return
from mtirl_algos.trainers.airl import generators
from mtirl_algos.trainers.airl.buffers import Minibatch, Steps
from mtirl_algos.trainers.airl.discriminator import discriminator_loss
from mtirl_algos.trainers.airl.environments import vectorize
from mtirl_algos.trainers.airl.policies import log_probability
from mtirl_algos.trainers.airl.scaling import Scales, action_scale
from mtirl_envs.errors import InputError


@pytest.mark.parametrize(("task", "n_demos"), [("right", 1), ("blue", 10)])
def test_default_settings_learn_a_policy_and_a_reward_for_the_car(cars, task, n_demos):
    trainer = cars.airl(demonstrations=cars.demos(task, n_demos), venv=cars.env(task), settings=None)
    trainer.train(200_000)
    assert policy_return(cars.env(task), trainer, seed=0) >= 90
    assert replanned_return(cars.env(task), trainer, seed=0) >= 90


def test_cartpole_is_learned_without_cloning():
    make_env, rng = partial(gym.make, "CartPole-v1", max_episode_steps=200), np.random.default_rng(0)
    episodes = Problem(make_env, balance).demonstrate(10, rng)
    trainer = FastAIRL(demonstrations=episodes, venv=make_env, rng=rng, settings=AIRLSettings(cloning_updates=0))
    trainer.train(120_000)
    assert policy_return(make_env, trainer, seed=0) >= 180


def test_the_gridworlds_discrete_observations_are_learned():
    make_env = partial(gym.make, "mtirl/ObjectGridworld-v0", layout="small")
    returns = []
    for seed in range(3):
        episodes, rng = demonstrate(make_env(), 20, seed), np.random.default_rng(seed)
        trainer = FastAIRL(demonstrations=episodes, venv=make_env, rng=rng)
        trainer.train(20_480)
        returns.append(policy_return(make_env, trainer, seed=0))
    # The soft expert's expected return is 57.3, and a uniform policy's is −142.8.
    assert np.mean(returns) >= 50


@pytest.mark.parametrize(
    "generator",
    [
        partial(PPO, n_steps=32, n_epochs=1),
        partial(PPO, n_steps=32, n_epochs=1, use_sde=True, policy_kwargs={"squash_output": True}),
        partial(A2C, n_steps=32),
        partial(SAC, buffer_size=300, batch_size=16, train_freq=8, policy_kwargs={"net_arch": [8]}),
    ],
)
def test_it_takes_the_arguments_and_the_rollouts_of_imitation(cars, generator):
    rng = np.random.default_rng(0)
    venv = make_vec_env("Pendulum-v1", n_envs=2, rng=rng, max_episode_steps=50)
    demonstrations = rollout.rollout(None, venv, rollout.make_min_episodes(2), rng=rng, unwrap=False)
    net = BasicShapedRewardNet(venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm)
    trainer = FastAIRL(
        demonstrations=demonstrations,
        demo_batch_size=512,
        demo_minibatch_size=256,
        gen_replay_buffer_capacity=256,
        n_disc_updates_per_round=1,
        venv=venv,
        gen_algo=generator("MlpPolicy", venv, seed=0),
        reward_net=net,
        settings=dataclasses.replace(cars.tiny, cloning_updates=1),
    )
    rounds = []
    trainer.train(512, rounds.append)
    assert isinstance(trainer, AIRL) and trainer.gen_algo.num_timesteps == 512 and trainer.gen_algo._n_updates > 0
    assert rounds == list(range(512 // trainer.gen_train_timesteps))
    # imitation marks these episodes terminal, though only the time limit ended them.
    assert (
        demonstrations[0].terminal
        and trainer.samples.expert.absorbed == 0
        and not trainer.samples.expert.steps.terminated.any()
    )
    relabelled = RewardVecEnvWrapper(venv, trainer.reward_test.predict_processed)
    obs, acts = relabelled.reset(), np.ones((2, 1), np.float32)
    next_obs, rewards, dones, _ = relabelled.step(acts)
    np.testing.assert_allclose(rewards, net.base.predict(obs, acts, next_obs, dones), atol=1e-6)


def test_the_rollout_buffer_is_what_stable_baselines_would_compute_step_by_step(cars):
    trainer = cars.airl(settings=dataclasses.replace(cars.tiny, horizon=20))
    trainer.train(256)
    trainer.gen_algo.train = lambda: None
    trainer.train_gen()
    steps, policy, gamma = (
        trainer.samples.generated.steps.take(slice(-128, None)),
        trainer.policy,
        trainer.gen_algo.gamma,
    )
    with th.no_grad():
        value, onward = (policy.predict_values(th.tensor(obs)).numpy()[:, 0] for obs in (steps.obs, steps.next_obs))
        log_policy = log_probability(policy, th.tensor(steps.obs), th.tensor(steps.acts)).numpy().clip(min=-5)
    logits = trainer.reward_train.predict(*steps[:4]) - (log_policy - log_policy.mean())
    errors = (trainer.settings.reward_scale * logits + gamma * onward * ~steps.terminated - value).reshape(32, 4)
    ages, expected = steps.age.reshape(32, 4), errors.copy()
    for step in reversed(range(31)):
        expected[step] += gamma * 0.95 * (ages[step + 1] > 1) * expected[step + 1]
    assert (ages[1:] == 1).any()
    np.testing.assert_allclose(trainer.gen_algo.rollout_buffer.advantages, expected, atol=1e-5)


def test_a_clipped_action_has_the_probability_of_the_whole_tail(cars):
    trainer, obs = cars.airl(), np.tile(np.float32([0.5, 0]), (3, 1))
    policy = trainer.policy
    policy.action_net.bias.data.fill_(0.7)
    normal = stats.norm(policy.get_distribution(th.tensor(obs)).mode()[0].item(), 0.5)
    found = log_probability(policy, th.tensor(obs), th.tensor([[-1], [0.2], [1]])).detach()
    np.testing.assert_allclose(found, [normal.logcdf(-1), normal.logpdf(0.2), normal.logsf(1)], atol=1e-5)


def test_without_padding_or_penalty_the_statistics_and_the_gradient_are_imitations(cars):
    ours = cars.airl(settings=dataclasses.replace(cars.tiny, gradient_penalty=0), demo_batch_size=20)
    ours.train(256)
    venv = ArrayVecEnv(cars.env("left")(), 4)
    parts = {"gen_algo": cars.airl().gen_algo, "reward_net": copy.deepcopy(ours.discriminator.step), "venv": venv}
    parts["gen_algo"].policy.load_state_dict(ours.policy.state_dict())
    theirs = AIRL(demonstrations=None, demo_batch_size=20, custom_logger=ours.logger, **parts)
    samples = {}
    for name, steps in [("expert_samples", ours.samples.expert.steps), ("gen_samples", ours.samples.generated.steps)]:
        obs, acts, next_obs, dones, _ = steps.take(slice(20))
        samples[name] = {"obs": obs, "acts": acts * 0.9, "next_obs": next_obs, "dones": dones}
    assert ours.train_disc(**samples) == pytest.approx(theirs.train_disc(**samples), 1e-5)
    th.testing.assert_close(*([weight.grad for weight in one._reward_net.parameters()] for one in (ours, theirs)))


def test_the_gradient_penalty_is_the_squared_slope_along_scaled_observations(cars):
    trainer = cars.airl()
    batch, slope = (
        Minibatch(trainer.samples.expert.steps, trainer.samples.expert.endings[:0], 0.0),
        th.tensor([2.0, 50.0]),
    )
    plain, penalised = (
        discriminator_loss(trainer.discriminator, lambda state, *_: state @ slope, len, batch, [batch], weight).total
        for weight in (0, 0.1)
    )
    radius = np.ptp(np.concatenate([episode.obs for episode in cars.demos("left")]), axis=0) / 2
    assert (penalised - plain).item() == pytest.approx(0.1 * np.sum((radius * [2, 50]) ** 2), 1e-4)


def test_the_handed_out_reward_ranks_episodes_as_the_absorbing_state_does(cars):
    trainer = cars.airl(venv=cars.env({"red_position": 0.42}))
    trainer.train(1280)
    net, gaps = trainer.reward_test, []
    for episode in [*cars.demos("left"), *cars.demos("right")]:
        steps, discounts = Steps.of([episode]), 0.99 ** np.arange(3000)
        resting = net.ending.mlp(th.tensor(episode.obs[-1:])).item()
        padded = np.concatenate([net.step.predict(*steps[:4]), np.full(3000 - len(episode), resting)])
        gaps.append(padded @ discounts - net.predict(*steps[:4]) @ discounts[: len(episode)])
    assert net.ending.steps > 0 and np.ptp(gaps) < 1e-3


@pytest.mark.parametrize(("reward", "depends"), [("state", False), ("state-action", True)])
def test_only_the_state_action_reward_depends_on_the_action_and_neither_on_the_next_state(cars, reward, depends):
    trainer = cars.airl(settings=dataclasses.replace(cars.tiny, reward=reward))
    trainer.train(256)
    obs, acts, next_obs, done, _ = trainer.samples.expert.steps.take(slice(20))
    test, train = trainer.reward_test.predict, trainer.reward_train.predict
    assert (test(obs, acts, next_obs, done) != test(obs, -acts, next_obs, done)).any() == depends
    assert (test(obs, acts, next_obs, done) == test(obs, acts, obs, done)).all()
    assert (train(obs, acts, next_obs, done) != train(obs, acts, obs, done)).any()


@pytest.mark.parametrize("sac", [False, True], ids=["PPO", "SAC"])
def test_the_true_reward_changes_nothing(cars, snapshot, sac):
    states = []
    for factor in (1, -3):
        venv = vectorize(lambda k=factor: gym.wrappers.TransformReward(cars.env("left")(), lambda r: k * r), 4)
        venv = VecNormalize(venv, norm_obs=False) if sac else venv
        algo = SAC("MlpPolicy", venv, buffer_size=600, train_freq=16, seed=0) if sac else None
        trainer = cars.airl(venv=venv, gen_algo=algo)
        trainer.train(512)
        states.append(snapshot(trainer))
    assert states[0] == states[1]


def test_a_seed_decides_the_run_and_global_generators_are_left_alone(cars, snapshot):
    first, other, second = cars.airl(0), cars.airl(1), cars.airl(0)
    before = th.get_rng_state()
    first.train(256), other.train(256)
    assert th.equal(th.get_rng_state(), before)
    th.rand(3)
    second.train(256)
    assert snapshot(first) == snapshot(second) != snapshot(other)


def test_sac_learns_the_pendulum_without_cloning():
    make_env, expert = pendulum_problem(target=2.0)
    venv, rng = vectorize(make_env, 4), np.random.default_rng(0)
    trainer = FastAIRL(
        demonstrations=Problem(make_env, expert).demonstrate(10, rng),
        venv=venv,
        gen_algo=SAC("MlpPolicy", venv, learning_rate=3e-3, tau=0.05, policy_kwargs={"net_arch": [64, 64]}, seed=0),
        settings=AIRLSettings(cloning_updates=0),
    )
    trainer.train(6000)
    low, high = random_return(make_env, seed=0), true_return(make_env, expert, seed=0)
    assert (policy_return(make_env, trainer, seed=0) - low) / (high - low) > 0.8


def test_action_noise_is_a_fraction_of_each_actions_range(cars):
    low, high = np.float32([-0.1, 0]), np.float32([0.1, 300])
    env = gym.Wrapper(cars.env("left")())
    env.action_space = gym.spaces.Box(low, high)
    algo = generators.default_generator(
        DummyVecEnv([lambda: env]),
        AIRLSettings(action_noise=0.2),
        Scales(None, None, acts=action_scale(env.action_space)),
        "cpu",
    )
    np.testing.assert_allclose(algo.policy.log_std.exp().detach(), [0.02, 30], rtol=1e-5)


@pytest.mark.parametrize(("weight", "lower"), [(0.1, True), (0, False)])
def test_a_flag_that_nobody_reached_pays_less_than_the_demonstrated_one(cars, weight, lower):
    # A cloned generator with little noise and little time never strays to the other flag.
    settings = AIRLSettings(action_noise=0.05, learning_rate=0, n_envs=16, horizon=80, stopping_weight=weight)
    trainer = cars.airl(demonstrations=cars.demos("left", 10), settings=settings)
    trainer.train(20_000)
    assert (trainer.samples.generated.endings[:, 0] < 0.5).all()
    goal, decoy = trainer.discriminator.ending.mlp(th.tensor([[0.005, -0.012], [0.995, 0.012]]))
    assert (decoy < goal - 1) == lower


def test_a_dropped_trainer_is_freed_at_once(cars):
    trainer = cars.airl()
    trainer.train(128)
    watcher = weakref.ref(trainer)
    del trainer
    assert watcher() is None


def test_it_is_quiet_and_writes_only_the_logs_that_were_asked_for(cars, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cars.airl().train(256)
    assert capfd.readouterr() == ("", "") and not [path for path in tmp_path.iterdir() if "torch" not in path.name]
    cars.airl(init_tensorboard=True, log_dir="logs").train(256)
    assert b"mean/disc/disc_loss" in next(tmp_path.glob("logs/events.*")).read_bytes()


def test_the_device_reaches_the_generator_and_the_reward(cars):
    # Torch's "meta" device needs no hardware.
    trainer = cars.airl(device="meta")
    assert trainer.policy.device.type == trainer.reward_test.device.type == "meta"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cars: cars.airl(demonstrations=[]), "no episodes"),
        (lambda cars: cars.airl(demonstrations=cars.demos("red")), r"shape \(4,\)"),
        (lambda cars: cars.airl(demonstrations="demos.npz"), "read_episodes"),
        (lambda cars: cars.airl(demonstrations={"left": cars.demos("left")}), "of 'left'. Give one task's"),
        (lambda cars: cars.airl().train(100), "one round, must be .* at least 128"),
        (lambda cars: cars.airl(gen_algo=PPO("MlpPolicy", "Pendulum-v1")), "gen_algo has the spaces"),
        (lambda cars: cars.airl(venv=VecNormalize(ArrayVecEnv(cars.env("left")(), 2))), "VecNormalize"),
        (lambda cars: cars.airl(debug_use_ground_truth=True), "never trains on the true reward"),
        (lambda cars: cars.airl(settings={"n_envs": 2}), "AIRLSettings"),
        (lambda cars: AIRLSettings(n_envs=10**9), "n_envs must be .* 10,000"),
        (lambda cars: AIRLSettings(reward="action"), "Choose from"),
    ],
)
def test_bad_arguments_are_refused_before_training(cars, call, message):
    with pytest.raises(InputError, match=message):
        call(cars)
