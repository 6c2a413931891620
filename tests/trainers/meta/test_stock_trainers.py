"""Reptile around imitation's own trainers, and the meta-learners' logs."""

from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.base import BaseImitationAlgorithm
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import VecEnv

from mtirl_algos import AIRLSettings, FastAIRL, ReptileAIRL, ReptileSettings, SharedAIRL, demonstrate, quiet_logger
from mtirl_envs.errors import InputError

ENVS = {
    task: partial(gym.make, "mtirl/ObjectGridworld-v0", task=task, layout="small", horizon=16)
    for task in ("gold", "silver")
}
DEMOS = {task: demonstrate(make_env(), 20, seed=0) for task, make_env in ENVS.items()}
SMALL_PPO = partial(PPO, n_steps=16, n_epochs=1)
every_trainer = pytest.mark.parametrize(
    "parts",
    [
        (AIRL, SMALL_PPO),
        (GAIL, SMALL_PPO),
        (GAIL, partial(DQN, buffer_size=500, learning_starts=8)),
        (FastAIRL, SMALL_PPO),
    ],
    ids=["AIRL", "GAIL", "GAIL with DQN", "FastAIRL"],
)


def factory(kind, generator, **changes):
    def make_trainer(demonstrations, venv):
        assert isinstance(demonstrations[0], Trajectory) and isinstance(venv, VecEnv)
        net = BasicRewardNet if kind is GAIL else BasicShapedRewardNet
        arguments = {
            "gen_algo": generator("MlpPolicy", venv),
            "reward_net": net(venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm),
            "demo_batch_size": 16,
            "n_disc_updates_per_round": 2,
            "gen_train_timesteps": 64,
            "custom_logger": quiet_logger(),
        }
        own = {"settings": AIRLSettings(cloning_updates=2)} if kind is FastAIRL else {}
        return kind(demonstrations=demonstrations, venv=venv, **(arguments | own | changes))

    return make_trainer


def reptile(make_trainer, seed=0, n_envs=4, **settings):
    return ReptileAIRL(
        demonstrations=DEMOS,
        envs=ENVS,
        make_trainer=make_trainer,
        reptile=ReptileSettings(**{"inner_rounds": 2} | settings),
        settings=AIRLSettings(n_envs=n_envs),
        rng=np.random.default_rng(seed),
    )


def flat(weights):
    return th.cat([weight.detach().flatten() for weight in weights]).numpy()


def weights_of(trainer):
    return flat(getattr(trainer, "discriminator", trainer._reward_net).parameters())


@every_trainer
def test_the_update_is_reptiles_and_input_statistics_are_carried_and_not_averaged(parts, capfd):
    meta, visits = reptile(factory(*parts), step_size=0.4, schedule="constant"), []
    phi = flat(meta.phi.values())
    meta.train(6 * 128, lambda _: visits.append((meta.last_task, weights_of(meta.trainers[meta.last_task]))))
    for _, theta in visits:
        assert 1e-4 < np.abs(theta - phi).max() < 4.5 * 3e-3
        phi = phi + 0.4 * (theta - phi)
    np.testing.assert_allclose(flat(meta.phi.values()), phi, atol=1e-6)
    adapted = meta.adapt(DEMOS["gold"][:1], ENVS["gold"], 0)
    norm = next(module for module in adapted.reward_train.modules() if isinstance(module, RunningNorm))
    # Both tasks' visits count: 6 of 2 rounds, each with 2 updates on 32 rows.
    assert {task for task, _ in visits} == set(ENVS) and norm.count == 6 * 2 * 2 * 32
    assert type(adapted) is parts[0] and (weights_of(adapted) == flat(meta.phi.values())).all()
    assert capfd.readouterr() == ("", "")


@every_trainer
def test_a_seed_decides_the_run_and_adapt_changes_nothing(parts, snapshot):
    first, second, other = metas = [reptile(factory(*parts), seed) for seed in (0, 0, 1)]
    for meta in metas:
        meta.train(256)
    adapted = [weights_of(first.adapt(DEMOS["gold"], ENVS["gold"], 128)) for _ in range(2)]
    assert snapshot(first) == snapshot(second) != snapshot(other) and (adapted[0] == adapted[1]).all()


@every_trainer
def test_a_run_and_an_adaptation_are_saved_and_resume(parts, snapshot, tmp_path):
    def interrupt(number):
        if number == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reptile(factory(*parts)).train(512, interrupt, checkpoint=tmp_path / "meta", checkpoint_every=2)
    resumed, loaded, rounds = reptile(factory(*parts)), reptile(factory(*parts)), []
    resumed.train(512, rounds.append, checkpoint=tmp_path / "meta")
    loaded.load(tmp_path / "meta")
    assert rounds == [2, 3] and snapshot(loaded) == snapshot(resumed)
    adapt = partial(loaded.adapt, DEMOS["gold"], ENVS["gold"], 128, rounds.append, checkpoint=tmp_path / "task")
    assert (weights_of(adapt()) == weights_of(adapt())).all() and rounds == [2, 3, 0, 1]


@pytest.mark.parametrize("generator", ["random", "shared", "per-task"])
def test_a_stock_generator_is_frozen_shared_or_kept_apart(generator):
    meta = reptile(factory(AIRL, SMALL_PPO), generator=generator)
    before = {task: flat(trainer.policy.parameters()) for task, trainer in meta.trainers.items()}
    meta.train(6 * 128)
    last = meta.trainers[meta.last_task]
    assert (flat(last.policy.parameters()) == before[meta.last_task]).all() == (generator == "random")
    assert (last.gen_algo.num_timesteps == 6 * 128) == (generator == "shared")


def test_phi_around_stock_airl_learns_what_the_tasks_share():
    meta = reptile(factory(AIRL, SMALL_PPO, demo_batch_size=64, disc_opt_kwargs={"lr": 0.01}), generator="random")
    meta.train(30 * 128)
    states, grid = np.arange(16), ENVS["gold"]().unwrapped
    reward = meta.adapt(DEMOS["gold"], ENVS["gold"], 0).reward_train.predict
    learned = np.mean([reward(states, np.full(16, action), states, np.zeros(16, bool)) for action in range(5)], axis=0)
    true = grid.state_rewards("both")
    assert learned[true == -10].max() < learned[true == 1].min()


def test_a_make_trainer_that_reuses_or_varies_its_networks_is_refused():
    env, widths = ENVS["gold"](), iter([4, 8])
    with pytest.raises(InputError, match="new reward net"):
        reptile(factory(AIRL, SMALL_PPO, reward_net=BasicRewardNet(env.observation_space, env.action_space)))
    with pytest.raises(InputError, match="the same layers"):
        nets = (BasicRewardNet(env.observation_space, env.action_space, hid_sizes=[width]) for width in widths)
        reptile(lambda *given: factory(GAIL, SMALL_PPO, reward_net=next(nets))(*given))
    with pytest.raises(InputError, match="must return one of imitation's"):
        reptile(lambda demonstrations, venv: None)


@pytest.mark.parametrize("kind", [ReptileAIRL, SharedAIRL])
def test_a_meta_learner_logs_each_round_and_writes_a_folder_for_each_task(cars, tmp_path, kind):
    meta = cars.meta(kind, custom_logger=logger.configure(tmp_path, ["csv"]), log_dir=tmp_path / "boards")
    meta.train(4 * meta.round_timesteps)
    table = pd.read_csv(tmp_path / "progress.csv")
    assert isinstance(meta, BaseImitationAlgorithm) and len(table) == 4
    assert table["mean/disc/disc_loss"].between(0.1, 3).all() and "mean/gen/train/loss" in table
    assert kind is SharedAIRL or table["meta/step_size"].tolist() == [0.5, 0.375, 0.25, 0.125]
    assert b"mean/disc/disc_loss" in next(tmp_path.glob("boards/left/events.*")).read_bytes()
