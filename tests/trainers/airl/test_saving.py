import json
import multiprocessing
import os
import signal
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from imitation.rewards.reward_nets import BasicRewardNet
from stable_baselines3 import PPO, SAC

from mtirl_algos import ArrayVecEnv, ReptileAIRL, ReptileSettings, SharedAIRL, demonstrate, load_policy, load_reward
from mtirl_algos.cli import main
from mtirl_envs.errors import InputError

SINGLE = {
    "car": lambda cars: cars.airl(demonstrations=cars.demos("red"), venv=cars.env("red")),
    "gridworld": lambda cars: cars.on_gridworld(),
    "ppo": lambda cars: cars.with_generator(partial(PPO, n_steps=32, n_epochs=1)),
    "sac": lambda cars: cars.with_generator(
        partial(SAC, buffer_size=500, train_freq=16, policy_kwargs={"net_arch": [8]})
    ),
}
TRAINERS = SINGLE | {
    "reptile": lambda cars: cars.meta(ReptileAIRL, reptile=ReptileSettings(inner_rounds=2, generator="shared")),
    "shared": lambda cars: cars.meta(SharedAIRL),
    "context": lambda cars: cars.context(),
}


@pytest.mark.parametrize("make", TRAINERS.values(), ids=TRAINERS)
def test_an_interrupted_run_resumes_to_the_result_of_an_unbroken_one(cars, snapshot, tmp_path, make):
    def interrupt(number):
        if number == 4:
            raise KeyboardInterrupt

    unbroken, resumed, rounds = make(cars), make(cars), []
    total = 8 * unbroken.round_timesteps
    unbroken.train(total)
    with pytest.raises(KeyboardInterrupt):
        make(cars).train(total, interrupt, checkpoint=tmp_path, checkpoint_every=3)
    resumed.train(total, rounds.append, checkpoint=tmp_path)
    assert rounds == [3, 4, 5, 6, 7] and snapshot(resumed) == snapshot(unbroken)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_a_run_killed_while_it_writes_resumes_from_the_checkpoint_before(cars, snapshot, tmp_path):
    def die_writing(file, **arrays):
        file.write(b"PK half a file")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    def doomed():
        cars.airl().train(768, lambda _: setattr(np, "savez", die_writing), checkpoint=tmp_path, checkpoint_every=1)

    process = multiprocessing.get_context("fork").Process(target=doomed)
    process.start()
    process.join(60)
    unbroken, resumed, rounds = cars.airl(), cars.airl(), []
    unbroken.train(768)
    resumed.train(768, rounds.append, checkpoint=tmp_path)
    assert process.exitcode == -signal.SIGKILL and rounds[0] == 1 and snapshot(resumed) == snapshot(unbroken)


@pytest.mark.parametrize("make", SINGLE.values(), ids=SINGLE)
def test_a_saved_policy_and_reward_load_without_their_trainer(cars, tmp_path, make):
    trainer = make(cars)
    trainer.train(256)
    trainer.save(tmp_path)
    steps = trainer.samples.expert.steps
    found, expected = (
        each.predict(steps.obs, deterministic=True)[0] for each in (load_policy(tmp_path), trainer.policy)
    )
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(load_reward(tmp_path).predict(*steps[:4]), trainer.reward_test.predict(*steps[:4]))


@pytest.mark.parametrize("name", ["reptile", "shared", "context"])
def test_a_loaded_meta_learner_adapts_as_the_saved_one_does(cars, snapshot, tmp_path, name):
    saved, loaded = TRAINERS[name](cars), TRAINERS[name](cars)
    saved.train(1024)
    saved.save(tmp_path)
    loaded.load(tmp_path)
    first, second = (snapshot(meta.adapt(cars.demos("right"), cars.env("right"), 256)) for meta in (saved, loaded))
    assert first == second


@pytest.mark.parametrize("name", ["reptile", "shared", "context"])
def test_an_adaptations_checkpoint_is_refused_after_more_meta_training(cars, snapshot, tmp_path, name):
    meta = TRAINERS[name](cars)
    meta.train(1024)
    adapt = partial(meta.adapt, cars.demos("right"), cars.env("right"), 256, checkpoint=tmp_path)
    assert snapshot(adapt()) == snapshot(adapt())
    meta.train(1024)
    with pytest.raises(InputError, match="meta-learner"):
        adapt()


def test_loading_leaves_the_environment_its_own_task(cars, tmp_path):
    cars.airl().train(256, checkpoint=tmp_path)
    venv = ArrayVecEnv(cars.env({"red_position": 0.3, "red_reward": 7})(), 4)
    cars.airl(venv=venv).load(tmp_path)
    assert venv.batch.flags[[0, 2]].tolist() == [[0.3] * 4, [7] * 4]


def test_another_runs_checkpoint_is_refused_and_a_failed_load_changes_nothing(cars, snapshot, tmp_path):
    cars.airl().train(256, checkpoint=tmp_path)
    for other, total, cause in [
        (cars.airl(1), 256, "seed"),
        (cars.airl(), 512, "length"),
        (cars.airl(demonstrations=cars.demos("right")), 256, "demonstrations"),
        (cars.airl(venv=cars.env("left", num_peaks=3)), 256, "environment"),
        (cars.airl(venv=cars.env({"red_position": 0.2})), 256, "environment"),
        (cars.airl(venv=cars.env("left", max_episode_steps=500)), 256, "environment"),
        (cars.airl(disc_opt_kwargs={"lr": 0.1}), 256, "discriminator"),
    ]:
        with pytest.raises(InputError, match=f"differs in its {cause}"):
            other.train(total, checkpoint=tmp_path)
    env = cars.env("left")()
    custom = cars.airl(reward_net=BasicRewardNet(env.observation_space, env.action_space))
    before = snapshot(custom)
    with pytest.raises(InputError, match="does not fit this trainer"):
        custom.load(tmp_path)
    assert snapshot(custom) == before
    custom.save(tmp_path)
    with pytest.raises(InputError, match="custom class"):
        load_reward(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"learning_rate": 1e-5},
        {"learning_rate": lambda left: left * 3e-4},
        {"ent_coef": 0.1},
        {"policy_kwargs": {"log_std_init": -1}},
    ],
    ids=["rate", "schedule", "entropy", "policy"],
)
def test_a_checkpoint_of_another_generator_is_refused_but_not_of_a_more_talkative_one(cars, tmp_path, change):
    def train(**options):
        cars.with_generator(partial(PPO, n_steps=32, n_epochs=1, **options)).train(128, checkpoint=tmp_path)

    train(), train(verbose=1)
    with pytest.raises(InputError, match="differs in its generator"):
        train(**change)


def test_a_checkpoint_of_someone_elses_environment_with_other_arguments_is_refused(cars, tmp_path):
    episodes = demonstrate(gym.make("Pendulum-v1"), 1, 0, policy=lambda obs: obs[:1])

    def train(**options):
        venv = partial(gym.make, "Pendulum-v1", **options)
        cars.airl(demonstrations=episodes, venv=venv).train(128, checkpoint=tmp_path)

    train(g=9.0), train(g=9.0)
    with pytest.raises(InputError, match="differs in its environment"):
        train(g=3.0)


@pytest.mark.parametrize("change", [{"class": "os.system"}, {"net_arch": [10**9]}])
def test_a_file_cannot_name_a_class_or_an_absurd_size(cars, tmp_path, change):
    cars.airl().save(tmp_path)
    arrays = dict(np.load(tmp_path / "model.npz", allow_pickle=False))
    header = json.loads(str(arrays["header"]))
    header["policy"] |= change
    np.savez(tmp_path / "model.npz", **arrays | {"header": json.dumps(header)})
    with pytest.raises(InputError, match="damaged"):
        load_policy(tmp_path)


def test_render_shows_a_saved_car_policy(cars, tmp_path):
    trainer = cars.airl()
    # Pushing along the velocity ends the episode soon, which keeps the film short.
    weights = trainer.policy.mlp_extractor.policy_net[0].weight.data
    weights[:2] = weights.new_tensor([[0, 100], [0, -100]])
    trainer.policy.action_net.weight.data[0, :2] = weights.new_tensor([10, -10])
    trainer.save(tmp_path)
    arguments = ["render", "mtirl/TwoFlagCarFixed-v0", "--model", str(tmp_path), "--out", str(tmp_path / "car.gif")]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    assert (tmp_path / "car.gif").read_bytes().startswith(b"GIF")
