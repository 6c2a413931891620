"""The array forms of the networks, against torch's automatic derivatives and its optimiser."""

import copy
import dataclasses
from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet, NormalizedRewardNet
from imitation.util.networks import EMANorm, RunningNorm
from stable_baselines3 import A2C, PPO
from torch import nn

from mtirl_algos import AIRLSettings, Episode, FastAIRL
from mtirl_algos.trainers.airl.actors import Actor
from mtirl_algos.trainers.airl.array_actor import ArrayActor
from mtirl_algos.trainers.airl.array_scorer import ArrayScorer
from mtirl_algos.trainers.airl.dense import Dense
from mtirl_algos.trainers.airl.discriminator import judge
from mtirl_algos.trainers.airl.distributions import Categorical, Gaussian
from mtirl_algos.trainers.airl.scorers import Scorer
from mtirl_algos.trainers.airl.vec_env import vectorize

close = partial(np.testing.assert_allclose, rtol=1e-3, atol=2e-5)
SEEDS = st.integers(0, 2**16)
SMALL = AIRLSettings(n_envs=4, n_steps=32, batch_size=64, n_epochs=2, hidden=(8, 6), cloning_updates=0)
SPACES = {
    "boxes": (spaces.Box(-3, 5, (3,)), spaces.Box(np.float32([-1, 0]), np.float32([1, 0.5]))),
    "discrete": (spaces.Discrete(7), spaces.Discrete(3)),
    "matrices": (spaces.Box(-1, 1, (2, 2), np.float64), spaces.Box(-1, 1, (1, 2))),
    "several": (spaces.MultiDiscrete([2, 3]), spaces.Discrete(2)),
    "bits": (spaces.MultiBinary(3), spaces.Box(-1, 1, (1,))),
}
each_space = pytest.mark.parametrize("pair", SPACES.values(), ids=SPACES)


class Noise(gym.Env):
    def __init__(self, pair):
        self.observation_space, self.action_space = copy.deepcopy(pair)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, self.np_random.random() < 0.2, False, {}


def trainer_on(pair, generator=None, net=None, kind=FastAIRL, **changes):
    venv = vectorize(partial(Noise, pair), 4)
    for space in pair:
        space.seed(0)
    obs, acts = (np.array([space.sample() for _ in range(21)]) for space in pair)
    if isinstance(pair[1], spaces.Box):
        acts[:5], acts[5:9] = pair[1].low, pair[1].high
    th.manual_seed(0)
    return kind(
        demonstrations=[Episode(obs, acts[:20], True)],
        venv=venv,
        gen_algo=generator and generator("MlpPolicy", venv, n_steps=32, seed=0),
        reward_net=net and net(*pair),
        settings=dataclasses.replace(SMALL, **changes),
        rng=np.random.default_rng(0),
    )


def same_tensors(found, expected):
    assert found.keys() == expected.keys()
    for name in found:
        close(found[name], expected[name], err_msg=str(name))


@settings(max_examples=30, deadline=None)
@given(
    widths=st.lists(st.integers(1, 9), min_size=2, max_size=5),
    activation=st.sampled_from([nn.ReLU, nn.Tanh]),
    n=st.sampled_from([1, 5, 2050]),
    seed=SEEDS,
)
def test_a_dense_networks_outputs_and_gradients_are_torchs(widths, activation, n, seed):
    th.manual_seed(seed)
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), activation())]
    x, by_y, dense = th.randn(n, widths[0]), th.randn(n, widths[-1]) / n, Dense(layers[:-1])
    y = nn.Sequential(*layers[:-1])(x)
    close(dense(x.numpy().T).T, y.detach())
    found = dense.gradients(dense.activations(x.numpy().T), by_y.numpy().T)
    same_tensors(dict(enumerate(found)), dict(enumerate(th.autograd.grad(y, dense.weights, by_y))))


@settings(max_examples=30, deadline=None)
@given(size=st.integers(1, 4), scale=st.sampled_from([0.1, 1, 30]), seed=SEEDS)
def test_a_clipped_gaussians_log_probability_and_slope_are_torchs_far_into_the_tails(size, scale, seed):
    th.manual_seed(seed)
    mean, std = (scale * th.randn(20, size, dtype=th.float64)).requires_grad_(), 0.3 + th.rand(size, dtype=th.float64)
    acts = th.randn(20, size).clip(-1, 1)
    below, above = (th.special.log_ndtr(z / std) for z in (-1 - mean, mean - 1))
    inside = th.distributions.Normal(mean, std).log_prob(acts)
    expected = th.where(acts == -1, below, th.where(acts == 1, above, inside)).sum(1)
    gaussian = Gaussian(mean.detach().float().numpy().T, std.log().float().numpy()[:, None])
    found, slope = gaussian.clipped(acts.numpy(), -np.ones((size, 1)), np.ones((size, 1)))
    close(found, expected.detach())
    close(slope.T, th.autograd.grad(expected.sum(), mean)[0])


def test_samples_follow_their_distributions():
    rng, probs = np.random.default_rng(0), np.float32([[0.7], [0.05], [0.25]])
    chosen = Categorical(np.log(probs).repeat(40_000, 1) + 3).sample(rng)
    np.testing.assert_allclose(np.bincount(chosen) / 40_000, probs[:, 0], atol=0.01)
    normal = Gaussian(np.float32([[1], [-2]]).repeat(40_000, 1), np.log(np.float32([[0.5], [2]]))).sample(rng)
    np.testing.assert_allclose([normal.mean(0), normal.std(0)], [[1, -2], [0.5, 2]], atol=0.03)


@each_space
@pytest.mark.parametrize(
    "generator",
    [None, partial(PPO, batch_size=64, ent_coef=0.5, clip_range_vf=0.1, n_epochs=3, policy_kwargs={"net_arch": [5]})],
    ids=["default", "tanh"],
)
def test_ppos_update_on_arrays_is_its_update_in_torch(pair, generator):
    ours, theirs = trainers = [trainer_on(pair, generator) for _ in range(2)]
    for trainer, kind in zip(trainers, [ArrayActor, Actor], strict=True):
        trainer.train_gen()
        np.random.seed(0)  # noqa: NPY002
        kind(trainer.gen_algo).update()
        kind(trainer.gen_algo).update()
    assert type(ours.actor) is ArrayActor and ours.gen_algo.policy is ours.actor.policy
    same_tensors(ours.policy.state_dict(), theirs.policy.state_dict())
    for number, moments in theirs.policy.optimizer.state_dict()["state"].items():
        same_tensors(ours.policy.optimizer.state_dict()["state"][number], moments)
    logs = [trainer.logger.default_logger.name_to_value for trainer in trainers]
    same_tensors(*logs)
    assert "train/value_loss" in logs[0]


@each_space
def test_cloning_and_probabilities_on_arrays_are_those_in_torch(pair):
    trainers = [trainer_on(pair) for _ in range(2)]
    ours, theirs = actors = ArrayActor(trainers[0].gen_algo), Actor(trainers[1].gen_algo)
    steps = trainers[0].expert.steps
    before = theirs.log_probability(steps).mean()
    for actor in actors:
        actor.clone(trainers[0].expert, 10, np.random.default_rng(0))
    same_tensors(ours.policy.state_dict(), theirs.policy.state_dict())
    assert theirs.log_probability(steps).mean() > before
    samples = ours.sample(steps.obs, np.random.default_rng(0))
    close(ours.log_probability(steps), theirs.log_probability(steps))
    close(ours.log_probabilities(steps, samples), theirs.log_probabilities(steps, samples))
    close(ours.values(steps.obs), theirs.values(steps.obs))


@each_space
@pytest.mark.parametrize("penalty", [0, 0.3])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"hidden": (5,)},
        {"hidden": (7, 6, 5), "reward": "state-action"},
        {"net": partial(BasicShapedRewardNet, normalize_input_layer=RunningNorm)},
        {"net": partial(BasicRewardNet, use_next_state=True, use_done=True, normalize_input_layer=EMANorm)},
        {"net": partial(BasicRewardNet, use_state=False)},
    ],
)
def test_the_discriminators_loss_and_gradient_on_arrays_are_those_in_torch(pair, penalty, arguments):
    trainer = trainer_on(pair, **arguments)
    trainer.train(128)
    draws = [[occupancy.draw(30, trainer.rng)] for occupancy in (trainer.expert, trainer.negatives)]
    net, results = trainer.reward_train.train(), []
    start = copy.deepcopy(net.state_dict())
    for kind in (ArrayScorer, Scorer):
        net.load_state_dict(start), net.zero_grad()
        scorer = kind(net)
        result = judge(scorer, trainer.logits_expert_is_high, trainer.actor, *draws, penalty, 0.5)._asdict()
        result |= {"rewards": scorer.rewards(trainer.negatives.steps), "resting": scorer.resting(draws[0][0].endings)}
        gradients = {name: weight.grad for name, weight in net.named_parameters()}
        results.append(copy.deepcopy(result | gradients | dict(net.named_buffers())))
    assert type(trainer.scorer) is ArrayScorer
    same_tensors(*results)


@pytest.mark.parametrize(
    "generator",
    [
        partial(PPO, policy_kwargs={"activation_fn": nn.ELU}),
        partial(PPO, policy_kwargs={"optimizer_kwargs": {"amsgrad": True}}),
        partial(PPO, policy_kwargs={"optimizer_class": th.optim.SGD}),
        A2C,
    ],
)
def test_other_layers_and_optimisers_are_trained_by_torch(generator):
    trainer = trainer_on(SPACES["boxes"], generator)
    steps, before = [], trainer.policy.action_net.weight.detach().clone()
    trainer.policy.optimizer.register_step_post_hook(lambda *_: steps.append(1))
    trainer.train(128)
    assert steps and not th.equal(trainer.policy.action_net.weight, before)


@pytest.mark.parametrize("actions", [spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])
def test_other_action_spaces_are_trained_by_torch(actions):
    trainer = trainer_on((spaces.Discrete(3), actions), cloning_updates=50)
    before = trainer.actor.log_probability(trainer.expert.steps).mean()
    trainer.train(128)
    assert type(trainer.actor) is Actor and trainer.actor.log_probability(trainer.expert.steps).mean() > before


@pytest.mark.parametrize(
    "reward",
    [
        partial(BasicShapedRewardNet, activation=nn.Tanh),
        partial(BasicRewardNet, dropout_prob=0.1),
        partial(BasicRewardNet, hid_sizes=()),
        lambda *pair: NormalizedRewardNet(BasicRewardNet(*pair), RunningNorm),
    ],
)
def test_other_reward_networks_are_trained_by_torch(reward):
    trainer = trainer_on(SPACES["boxes"], net=reward)
    before = next(trainer.reward_train.parameters()).detach().clone()
    trainer.train(128)
    assert type(trainer.scorer) is Scorer and not th.equal(next(trainer.reward_train.parameters()), before)


def test_hooks_frozen_weights_and_overridden_logits_are_respected():
    class Counting(FastAIRL):
        def logits_expert_is_high(self, *arguments):
            calls.append("logits")
            return super().logits_expert_is_high(*arguments)

    calls = []
    trainer_on(SPACES["boxes"], kind=Counting).train(128)
    trainer = trainer_on(SPACES["boxes"])
    trainer.train(128)
    trainer.policy.value_net.register_forward_hook(lambda *_: calls.append("hook"))
    frozen = trainer.reward_test.step.mlp.head.weight.requires_grad_(False)
    before = frozen.clone()
    trainer.train(128)
    assert set(calls) == {"logits", "hook"} and th.equal(frozen, before)


def test_a_part_that_was_swapped_for_another_class_is_trained_by_torch():
    class Doubled(nn.Sequential):
        def forward(self, inputs):
            return 2 * super().forward(inputs)

    trainer = trainer_on(SPACES["boxes"], net=BasicRewardNet)
    trainer.reward_train.step.mlp = Doubled(*trainer.reward_train.step.mlp)
    trainer.policy.mlp_extractor.value_net = Doubled(*trainer.policy.mlp_extractor.value_net)
    trainer.train(128)
    assert (type(trainer.actor), type(trainer.scorer)) == (Actor, Scorer)


def test_loading_other_input_scales_reaches_the_arrays(tmp_path):
    saved, loaded = (trainer_on(SPACES["boxes"]) for _ in range(2))
    saved.reward_train.ending.mlp.state_scale.radius.mul_(3)
    saved.train(128), loaded.train(128)
    saved.save(tmp_path)
    loaded.load(tmp_path)
    np.testing.assert_array_equal(*(trainer.scorer.resting(saved.expert.endings) for trainer in (loaded, saved)))
