import dataclasses
import runpy

import numpy as np
import pytest
import torch as th
from imitation.algorithms.adversarial.airl import AIRL
from reference import ROOT
from scipy import stats

from mtirl_algos import PriorSettings, ReptileAIRL, ReptileSettings, SharedAIRL, load_policy
from mtirl_algos.experiments.car import replanned_return
from mtirl_algos.experiments.scoring import policy_return
from mtirl_algos.trainers.meta.shared import HeadPenalty
from mtirl_envs.errors import InputError

BOTH = pytest.mark.parametrize("kind", [ReptileAIRL, SharedAIRL])


def flat(weights):
    return th.cat([weight.detach().flatten() for weight in weights]).numpy()


@pytest.mark.parametrize(("schedule", "alphas"), [("constant", [0.4] * 4), ("linear", [0.4, 0.3, 0.2, 0.1])])
def test_reptiles_update_matches_a_hand_calculation(cars, schedule, alphas):
    meta = cars.meta(ReptileAIRL, reptile=ReptileSettings(inner_rounds=2, step_size=0.4, schedule=schedule))
    phi, thetas = flat(meta.phi.values()), []
    meta.train(4 * 2 * 128, lambda _: thetas.append(flat(meta.trainers[meta.last_task].discriminator.parameters())))
    for alpha, theta in zip(alphas, thetas, strict=True):
        assert np.abs(theta - phi).max() > 1e-3
        phi = phi + alpha * (theta - phi)
    np.testing.assert_allclose(flat(meta.phi.values()), phi, atol=1e-6)
    assert sum(trainer.gen_algo.num_timesteps for trainer in meta.trainers.values()) == 4 * 2 * 128


@pytest.mark.parametrize(("generator", "isolated"), [("per-task", True), ("shared", False)])
def test_nothing_but_phi_passes_between_tasks_that_have_their_own_generators(cars, snapshot, generator, isolated):
    # With α = 0, φ carries nothing, so the other task's demonstrations must leave no trace but their range.
    states = []
    for more in ("right", "left"):
        demonstrations = {"left": cars.demos("left"), "right": cars.demos("right") + cars.demos(more)}
        meta = cars.meta(ReptileAIRL, demonstrations=demonstrations, reptile=ReptileSettings(2, 0, generator=generator))
        meta.train(20 * 128)
        states.append(snapshot(meta.trainers["left"]))
    assert (states[0] == states[1]) == isolated


def test_a_visit_starts_from_phi_with_fresh_moments_and_unchanged_scales(cars):
    meta = cars.meta(ReptileAIRL, tasks=["left"], reptile=ReptileSettings(inner_rounds=1, step_size=0))
    meta.train(6 * 128)
    trainer = meta.trainers["left"]
    assert {int(state["step"]) for state in trainer._disc_opt.state.values()} == {2}
    # Two steps of Adam move a weight by about two step sizes at most.
    assert np.abs(flat(trainer.discriminator.parameters()) - flat(meta.phi.values())).max() < 2.1 * 3e-3
    np.testing.assert_allclose(
        trainer.reward_test.step.mlp.state_scale.radius,
        np.ptp(np.concatenate([one.obs for one in cars.demos("left")]), axis=0) / 2,
    )


def test_a_random_generator_stays_untrained_while_phi_learns(cars):
    meta = cars.meta(ReptileAIRL, tasks=["left"], reptile=ReptileSettings(generator="random"))
    policy = meta.trainers["left"].policy
    weights, phi = flat(policy.parameters()), flat(meta.phi.values())
    meta.train(512)
    assert (flat(policy.parameters()) == weights).all() and (flat(meta.phi.values()) != phi).any()
    adapted = meta.adapt(cars.demos("right"), cars.env("right"), 0)
    assert (flat(adapted.discriminator.parameters()) == flat(meta.phi.values())).all()


@BOTH
def test_adapt_leaves_the_meta_learner_unchanged_and_repeats(cars, snapshot, kind):
    meta = cars.meta(kind)
    meta.train(1024)
    before = snapshot(meta)
    first, second = (meta.adapt(cars.demos("left", 1, 5)[0], cars.env("left"), 256) for _ in range(2))
    assert isinstance(first, AIRL) and first.gen_algo.num_timesteps == 256
    assert snapshot(meta) == before and snapshot(first) == snapshot(second)


@BOTH
def test_tasks_that_do_not_match_are_refused_by_name(cars, kind):
    with pytest.raises(InputError, match="Task 'red' has the spaces"):
        cars.meta(kind, tasks=["left", "red"])
    with pytest.raises(InputError, match=r"envs has \['left'\]"):
        cars.meta(kind, envs={"left": cars.env("left")})
    with pytest.raises(InputError, match="Task 'right', episode 0"):
        cars.meta(kind, demonstrations={"left": cars.demos("left"), "right": cars.demos("red")})
    with pytest.raises(InputError, match="The new task has the spaces"):
        cars.meta(kind).adapt(cars.demos("red"), cars.env("red"), 128)


def test_tasks_share_features_and_not_heads(cars):
    meta = cars.meta(SharedAIRL)
    with pytest.raises(InputError, match="Call train"):
        meta.adapt(cars.demos("left"), cars.env("left"), 128)
    meta.train(512)
    left, right = (trainer.reward_test.step.mlp for trainer in meta.trainers.values())
    assert left.trunk is right.trunk and not th.equal(left.head.weight, right.head.weight)


def test_the_prior_over_heads_is_the_stated_gaussian(cars):
    meta = cars.meta(SharedAIRL)
    meta.train(2560)
    nets = [trainer.discriminator for trainer in meta.trainers.values()]
    center, other = (flat(weight for name, weight in net.named_parameters() if "head" in name) for net in nets)
    covariance = 2.0**2 * np.outer(other - center, other - center) / 2 + 0.1**2 * np.eye(len(center))
    density = stats.multivariate_normal(center, covariance).logpdf
    prior = HeadPenalty(nets[0], nets, 0.5, PriorSettings(task_spread=2.0, head_spread=0.1))
    assert prior.penalty(nets[1]).item() == pytest.approx(0.5 * (density(center) - density(other)), 1e-3)


def test_more_demonstrations_free_the_features(cars):
    meta = cars.meta(SharedAIRL, settings=dataclasses.replace(cars.tiny, n_disc_updates_per_round=20))
    meta.train(512)
    shared = flat(meta.trainers["left"].reward_test.step.mlp.trunk.parameters())
    few, many = (meta.adapt(cars.demos("left", n, 1), cars.env("left"), 512).reward_test.step.mlp for n in (1, 100))
    assert (
        5 * np.abs(flat(few.trunk.parameters()) - shared).max() < np.abs(flat(many.trunk.parameters()) - shared).max()
    )


def test_in_the_car_example_one_demonstration_transfers_to_both_arrangements(cars, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["meta_airl_car.py", "--steps", "200000", "--out", str(tmp_path)])
    meta = runpy.run_path(ROOT / "examples" / "meta_airl_car.py")["meta"]
    assert "True return: 9" in capsys.readouterr().out and load_policy(tmp_path).observation_space.shape == (4,)
    for task in ("red", "blue"):
        adapted = meta.adapt(cars.demos(task, 1, seed=9), cars.env(task), 8192)
        assert policy_return(cars.env(task), adapted, seed=0) >= 90
        assert replanned_return(cars.env(task), adapted, seed=0) >= 90


def test_with_plenty_of_demonstrations_it_learns_the_opposite_of_its_only_source(cars):
    meta = cars.meta(SharedAIRL, tasks=["left"], n=32, settings=None)
    meta.train(80_000)
    adapted = meta.adapt(cars.demos("right", 50), cars.env("right"), 150_000)
    assert policy_return(cars.env("right"), adapted, seed=0) >= 90
    assert replanned_return(cars.env("right"), adapted, seed=0) >= 90


def test_more_demonstrations_do_not_spoil_the_sources_policy(cars):
    meta = cars.meta(SharedAIRL, tasks=["red"], n=32, settings=None)
    meta.train(60_000)
    for n_demos in (7, 100):
        adapted = meta.adapt(cars.demos("red", n_demos, seed=9), cars.env("red"), 8192)
        assert policy_return(cars.env("red"), adapted, seed=0) >= 95
