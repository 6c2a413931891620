"""What FastAIRL inherits works as imitation's does, and the user's generator stays Stable-Baselines3's."""

import copy
import dataclasses
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.base import make_data_loader
from imitation.data import rollout, types
from imitation.rewards import serialize
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet, NormalizedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from reference import listed, python
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.noise import NormalActionNoise
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler

from mtirl_algos import Episode, FastAIRL, demonstrate
from mtirl_algos.experiments.scoring import Problem, policy_return
from mtirl_algos.trainers.airl.environments import vectorize
from mtirl_algos.trainers.airl.policies import log_probability
from mtirl_algos.trainers.airl.preconditioning import fold_scale, preconditioned
from mtirl_algos.trainers.airl.scaling import FixedScale, Scale
from mtirl_envs.errors import InputError

SMALL_SAC = partial(SAC, buffer_size=2000, batch_size=16, policy_kwargs={"net_arch": [8]})


def nudge(obs, *_):
    return np.full((len(obs), 1), -0.3, np.float32), None


def test_venv_train_pays_the_learned_reward_with_an_ending_only_at_a_termination(cars):
    trainer = cars.airl(venv=cars.env({"red_position": 0.42}, max_episode_steps=40))
    trainer.train(1280)
    venv, rng = trainer.venv_train, np.random.default_rng(0)
    assert venv is trainer.venv_wrapped is trainer.gen_algo.get_env()
    found = rollout.generate_trajectories(nudge, venv, rollout.make_min_episodes(40), rng)
    assert {len(one) < 40 for one in found} == {True, False}
    for one in found:
        terminated = (np.arange(len(one)) == len(one) - 1) & (one.obs[-1, 0] <= 0.42)
        expected = trainer.reward_train.predict(one.obs[:-1], one.acts, one.obs[1:], terminated)
        np.testing.assert_allclose(one.rews, expected, atol=1e-4)
    trainer.train_gen()
    assert np.abs(trainer.samples.generated.steps.next_obs - trainer.samples.generated.steps.obs)[:, 0].max() < 0.081


def test_the_logs_have_imitations_keys_and_steps_and_the_episodes_returns_and_lengths(tmp_path):
    tables = []
    for kind in (AIRL, FastAIRL):
        rng = np.random.default_rng(0)
        venv = make_vec_env("Pendulum-v1", n_envs=2, rng=rng, max_episode_steps=10)
        kind(
            demonstrations=rollout.rollout(None, venv, rollout.make_min_episodes(4), rng=rng, unwrap=False),
            demo_batch_size=16,
            n_disc_updates_per_round=2,
            venv=venv,
            gen_algo=PPO("MlpPolicy", venv, n_steps=32, n_epochs=1, seed=0),
            reward_net=BasicShapedRewardNet(venv.observation_space, venv.action_space),
            custom_logger=logger.configure(tmp_path / kind.__name__, ["csv"]),
        ).train(192)
        tables.append(pd.read_csv(tmp_path / kind.__name__ / "progress.csv"))
    theirs, ours = tables
    assert set(ours) == set(theirs) and (tmp_path / "FastAIRL/raw/disc/progress.csv").exists()
    same = [
        "disc/global_step",
        "disc/n_expert",
        "disc/n_generated",
        "gen/rollout/ep_len_mean",
        "gen/time/total_timesteps",
    ]
    pd.testing.assert_frame_equal(*(table[[f"mean/{key}" for key in same]] for table in tables))
    assert ours["mean/gen/rollout/ep_rew_mean"].between(-163, 0).all()


def test_logged_returns_are_the_true_ones_of_whole_episodes_also_without_a_monitor():
    make_env = partial(
        gym.make, "mtirl/ObjectGridworld-v0", layout=["@.", ".G"], task={"dirt": 2, "gold": 2}, horizon=20
    )
    trainer, logs = FastAIRL(demonstrations=demonstrate(make_env(), 2, 0), venv=make_env), {}
    trainer.train(4096, lambda _: logs.update(trainer.logger.name_to_value))
    assert (logs["mean/gen/rollout/ep_rew_mean"], logs["mean/gen/rollout/ep_len_mean"]) == (40, 20)


@pytest.mark.parametrize("normalized", [False, True])
def test_imitations_load_reward_finds_each_kind_of_reward(cars, tmp_path, monkeypatch, normalized):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    env = cars.env("left")()
    net = NormalizedRewardNet(BasicShapedRewardNet(env.observation_space, env.action_space), RunningNorm)
    shaping = dataclasses.replace(cars.tiny, shaping_penalty=0)
    trainer = cars.airl(venv=cars.env({"red_position": 0.42}), reward_net=net if normalized else None, settings=shaping)
    trainer.train(1280)
    th.save(trainer.reward_train, tmp_path / "reward.pt")
    steps = trainer.samples.expert.steps[:4]
    shaped, unshaped = trainer.discriminator.predict(*steps), trainer.reward_test.predict(*steps)
    expected = {"unnormalized": shaped} if normalized else {"shaped": shaped, "unshaped": unshaped}
    for kind, rewards in expected.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = serialize.load_reward(f"RewardNet_{kind}", tmp_path / "reward.pt", trainer.venv)
        np.testing.assert_allclose(loaded(*steps), rewards, atol=1e-4)
    assert np.abs(shaped - unshaped).max() > 0.01 and abs(unshaped[-1] - np.median(unshaped)) > 0.01
    assert net.normalize_output_layer.count == 1280 * normalized


def test_every_form_of_demonstration_gives_the_same_episodes(cars, tmp_path, monkeypatch):
    episodes = cars.demos("left")
    flat = rollout.flatten_trajectories(episodes)
    forms = [
        [types.Trajectory(one.obs, one.acts, None, one.terminal) for one in episodes],
        [(one.obs, one.acts.tolist()) for one in episodes],
        flat,
        make_data_loader(flat, 50),
        make_data_loader(make_data_loader(flat, 50), 50),
    ]
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=one.obs,
            actions=one.acts,
            rewards=one.rews,
            terminations=np.arange(len(one)) == len(one) - 1,
            truncations=np.zeros(len(one), bool),
        )
        for one in episodes
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        forms.append(minari.create_dataset_from_buffers("car/left-v0", buffers, env=cars.env("left")()))
    for form in forms:
        assert listed(cars.airl(demonstrations=form).episodes) == listed(episodes)


def test_a_data_loader_gives_only_the_rows_of_its_sampler(cars):
    first, _ = episodes = cars.demos("left")
    sampler = SubsetRandomSampler(range(len(first)))
    loader = DataLoader(
        rollout.flatten_trajectories(episodes), 8, sampler=sampler, collate_fn=types.transitions_collate_fn
    )
    assert listed(cars.airl(demonstrations=loader).episodes) == listed([first])


def test_our_episodes_work_in_imitations_rollout_functions(cars):
    episodes = cars.demos("left")
    stats, flat = rollout.rollout_stats(episodes), rollout.flatten_trajectories_with_rew(episodes)
    assert 95 < stats["return_min"] <= stats["return_max"] < 100 and len(flat) == 2 * stats["len_mean"]
    np.testing.assert_allclose(flat.rews, 100 * flat.dones - 0.1 * flat.acts[:, 0] ** 2, atol=1e-6)


def test_minibatches_add_up_to_the_gradient_of_the_whole_batch(cars):
    flat, gradients = vars(rollout.flatten_trajectories(cars.demos("left"))), []
    samples = {
        "expert_samples": {k: v[:12] for k, v in flat.items()},
        "gen_samples": {k: v[40:52] for k, v in flat.items()},
    }
    for size in (12, 4):
        trainer = cars.airl(demo_batch_size=12, demo_minibatch_size=size)
        trainer.train_disc(**samples)
        gradients.append([weight.grad for weight in trainer._reward_net.parameters()])
    th.testing.assert_close(*gradients)
    with pytest.raises(InputError, match="n_gen=5"):
        trainer.train_disc(gen_samples={name: column[:5] for name, column in flat.items()})
    with pytest.raises(RuntimeError, match="No generator samples"):
        trainer.train_disc()


def test_an_overridden_logit_and_a_frozen_weight_are_respected(cars):
    class ZeroLogit(FastAIRL):
        def logits_expert_is_high(self, *arguments):
            return 0 * super().logits_expert_is_high(*arguments)

    trainer = ZeroLogit(demonstrations=cars.demos("left"), venv=cars.env("left"), settings=cars.tiny)
    frozen = trainer.policy.action_net.weight.requires_grad_(False)
    before = copy.deepcopy([frozen, *trainer._reward_net.parameters()])
    trainer.train(128)
    th.testing.assert_close([frozen, *trainer._reward_net.parameters()], before)


@pytest.mark.parametrize("generator", [partial(PPO, n_steps=32), SMALL_SAC], ids=["PPO", "SAC"])
def test_a_users_generator_loads_without_mtirl_also_when_saved_in_mid_round(cars, tmp_path, generator):
    trainer = cars.with_generator(generator)
    trainer.train(256)
    trainer.train_gen(learn_kwargs={"callback": CheckpointCallback(32, tmp_path, "middle")})
    trainer.gen_algo.save(tmp_path / "end")
    name = type(trainer.gen_algo).__name__
    code = f"""
import sys
sys.modules["mtirl_algos"] = None
from stable_baselines3 import {name}
{name}.load("middle_384_steps")
print(float({name}.load("end").predict([0.4, 0.01], deterministic=True)[0][0]))"""
    expected = trainer.policy.predict(np.array([0.4, 0.01]), deterministic=True)[0][0]
    assert float(python("-c", code, cwd=tmp_path)) == pytest.approx(expected, abs=1e-6)
    generator("MlpPolicy", trainer.venv).set_parameters(str(tmp_path / "end"))


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), kind=st.sampled_from([th.optim.Adam, th.optim.SGD, th.optim.RMSprop]))
def test_preconditioned_steps_on_raw_inputs_are_plain_steps_on_scaled_ones(seed, kind):
    th.manual_seed(seed)
    scale = FixedScale(spaces.Box(-99, 99, (2,)), Scale(np.array([15, 0]), np.array([15, 0.08])))
    plain = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    raw, scaled, target = copy.deepcopy(plain), th.rand(20, 3) * 2 - 1, th.randn(20, 1)
    # The third input stands for a critic's action, which is not scaled.
    inputs = th.cat([scaled[:, :2] * scale.radius + scale.center, scaled[:, 2:]], dim=1)
    fold_scale([raw[0]], scale)
    with preconditioned([raw[0]], scale):
        for net, x in [(plain, scaled), (raw, inputs)]:
            optimizer = kind(net.parameters(), lr=0.01)
            for _ in range(10):
                optimizer.zero_grad()
                (net(x) - target).square().mean().backward()
                optimizer.step()
    th.testing.assert_close(raw(inputs), plain(scaled), atol=1e-3, rtol=0)


def test_an_interrupt_in_the_middle_of_a_step_leaves_the_layer_as_it_was():
    def interrupt():
        raise KeyboardInterrupt

    layer, scale = nn.Linear(2, 3), FixedScale(spaces.Box(1, 9, (2,)), Scale(np.full(2, 5), np.full(2, 4)))
    before = copy.deepcopy(layer.state_dict())
    layer(th.ones(2)).sum().backward()
    with pytest.raises(KeyboardInterrupt), preconditioned([layer], scale):
        th.optim.Adam(layer.parameters()).step(interrupt)
    th.testing.assert_close(layer.state_dict(), before, atol=0, rtol=0)


def test_a_stock_ppo_learns_the_car_whose_inputs_differ_in_scale(cars):
    generator = partial(PPO, n_steps=64, batch_size=1024, n_epochs=4, learning_rate=2e-3)
    trainer = cars.with_generator(generator, 64, demonstrations=cars.demos("left", 10), settings=None)
    trainer.train(40_960)
    assert policy_return(cars.env("left"), trainer, seed=0) >= 90


def test_a_trained_generator_is_not_rescaled(cars):
    trainer = cars.with_generator(partial(PPO, n_steps=32), settings=dataclasses.replace(cars.tiny, cloning_updates=0))
    trainer.policy.action_net.bias.data += 0.1
    trainer.gen_algo.lr_schedule, before = lambda _: 0, copy.deepcopy(trainer.policy.state_dict())
    trainer.train(128)
    th.testing.assert_close(trainer.policy.state_dict(), before)


def test_sacs_action_noise_is_added(cars):
    noise = NormalActionNoise(np.array([50.0]), np.array([0.1]))
    trainer = cars.with_generator(partial(SMALL_SAC, action_noise=noise, learning_starts=0))
    trainer.train(128)
    assert (trainer.samples.generated.steps.acts == 1).all()


@pytest.mark.parametrize(("train_freq", "updates"), [((1, "episode"), 4), ((2, "episode"), 2), (300, 3), (16, 48)])
def test_sac_updates_as_often_as_its_train_freq_says_and_keeps_to_the_steps(cars, train_freq, updates):
    demonstrations = Problem(partial(gym.make, "Pendulum-v1"), lambda obs: obs[:, :1]).demonstrate(
        1, np.random.default_rng(0)
    )
    venv = make_vec_env("Pendulum-v1", n_envs=1, rng=np.random.default_rng(0))
    algo = SMALL_SAC("MlpPolicy", venv, train_freq=train_freq, learning_starts=0, seed=0)
    cars.airl(demonstrations=demonstrations, venv=venv, gen_algo=algo).train(768)
    assert algo._n_updates == updates and 768 <= algo.num_timesteps <= 900


def test_sacs_whole_replay_carries_the_current_reward_whatever_the_discriminators_holds(cars):
    trainer = cars.with_generator(SMALL_SAC, limit=30, gen_replay_buffer_capacity=128)
    trainer.train(512)
    trainer.train_gen()
    buffer = trainer.gen_algo.replay_buffer
    fields = (buffer.observations, buffer.actions, buffer.next_observations)
    expected = trainer.reward_train.predict(*(np.concatenate(field[:160]) for field in fields), np.zeros(640, bool))
    assert buffer.size() == 160 and buffer.timeouts.any()
    np.testing.assert_allclose(buffer.rewards[:160].ravel(), expected, atol=1e-5)


def test_a_replay_that_cannot_be_relabelled_is_refused(cars):
    options = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    with pytest.raises(InputError, match="optimize_memory_usage=False"):
        cars.with_generator(partial(SMALL_SAC, **options))


def test_schedules_run_over_the_whole_call_and_not_over_each_round(cars):
    generator = partial(
        PPO, n_steps=32, n_epochs=1, learning_rate=lambda left: left / 100, clip_range=lambda left: left / 5
    )
    trainer, logs = cars.with_generator(generator, settings=dataclasses.replace(cars.tiny, anneal=0)), []
    trainer.train(512, lambda _: logs.append(dict(trainer.logger.name_to_value)))
    found = pd.DataFrame(logs)[["mean/gen/train/learning_rate", "mean/gen/train/clip_range"]]
    np.testing.assert_allclose(found, np.outer([1, 0.75, 0.5, 0.25], [0.01, 0.2]))


class Noise(gym.Env):
    def __init__(self, pair):
        self.observation_space, self.action_space = copy.deepcopy(pair)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, self.np_random.random() < 0.2, False, {}


@pytest.mark.parametrize("own", [False, True], ids=["default", "own"])
@pytest.mark.parametrize(
    "pair",
    [
        (spaces.Box(-3, 5, (3,)), spaces.Box(np.float32([-1, 0]), np.float32([1, 0.5]))),
        (spaces.Box(-1, 1, (2, 2), np.float64), spaces.Box(-1, 1, (1, 2))),
        (spaces.Box(0, 255, (1, 4, 4), np.uint8), spaces.Discrete(3)),
        (spaces.Discrete(7), spaces.MultiDiscrete([2, 3])),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)),
        (spaces.MultiBinary(3), spaces.Discrete(2)),
    ],
    ids=str,
)
def test_every_kind_of_space_is_cloned_and_trained(cars, pair, own):
    venv = vectorize(partial(Noise, pair), 4)
    for space in pair:
        space.seed(0)
    obs, acts = (np.array([space.sample() for _ in range(9)]) for space in pair)
    parts = {"gen_algo": A2C("MlpPolicy", venv, n_steps=32, seed=0), "reward_net": BasicRewardNet(*pair)} if own else {}
    settings = dataclasses.replace(cars.tiny, cloning_updates=50)
    trainer = cars.airl(demonstrations=Episode(obs, acts[:8], True), venv=venv, settings=settings, **parts)
    fit = partial(log_probability, trainer.policy, th.tensor(obs[:8]), th.tensor(acts[:8]))
    before = fit().mean()
    trainer.train(256)
    assert fit().mean() > before and np.isfinite(trainer.reward_test.predict(*trainer.samples.expert.steps[:4])).all()


def test_acrobot_trains():
    problem = Problem(partial(gym.make, "Acrobot-v1"), lambda obs: 2 * (obs[:, 5] > 0))
    trainer = FastAIRL(
        demonstrations=problem.demonstrate(10, np.random.default_rng(0)),
        venv=problem.make_env,
        rng=np.random.default_rng(0),
    )
    trainer.train(8192)
    assert policy_return(problem.make_env, trainer, seed=0) > -150
