import numpy as np
import pytest
import torch as th
from stable_baselines3 import SAC

from mtirl_algos import ArrayVecEnv, ReptileAIRL, ReptileSettings, SharedAIRL, load_policy, load_reward
from mtirl_algos.experiments.car import replanned_return
from mtirl_algos.experiments.scoring import policy_return

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


def with_sac(cars, device):
    venv = ArrayVecEnv(cars.env("left")(), 4)
    return cars.airl(venv=venv, gen_algo=SAC("MlpPolicy", venv, buffer_size=500, train_freq=16, seed=0, device=device))


SINGLE = {
    "car": lambda cars, device: cars.airl(device=device),
    "gridworld": lambda cars, device: cars.on_gridworld(device=device),
    "sac": with_sac,
}
META = {
    "reptile": lambda cars, device: cars.meta(ReptileAIRL, reptile=ReptileSettings(generator="shared"), device=device),
    "shared": lambda cars, device: cars.meta(SharedAIRL, device=device),
    "context": lambda cars, device: cars.context(device=device),
}


def test_the_car_is_learned_on_a_gpu(cars):
    trainer = cars.airl(demonstrations=cars.demos("blue", 10), venv=cars.env("blue"), settings=None, device="cuda")
    trainer.train(200_000)
    assert trainer.policy.device.type == trainer.reward_test.device.type == "cuda"
    assert policy_return(cars.env("blue"), trainer, seed=0) >= 90
    assert replanned_return(cars.env("blue"), trainer, seed=0) >= 90


@pytest.mark.parametrize("make", (SINGLE | META).values(), ids=SINGLE | META)
def test_a_run_on_a_gpu_resumes_to_the_result_of_an_unbroken_one(cars, snapshot, tmp_path, make):
    def interrupt(number):
        if number == 2:
            raise KeyboardInterrupt

    unbroken, resumed = make(cars, "cuda"), make(cars, "cuda")
    total = 4 * unbroken.round_timesteps
    unbroken.train(total)
    with pytest.raises(KeyboardInterrupt):
        make(cars, "cuda").train(total, interrupt, checkpoint=tmp_path, checkpoint_every=2)
    resumed.train(total, checkpoint=tmp_path)
    assert snapshot(resumed) == snapshot(unbroken)


@pytest.mark.parametrize("make", SINGLE.values(), ids=SINGLE)
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_saved_model_opens_and_trains_on_the_other_device(cars, tmp_path, make, first, second):
    saved, loaded = make(cars, first), make(cars, second)
    saved.train(256)
    saved.save(tmp_path)
    loaded.load(tmp_path)
    steps = saved.samples.expert.steps
    for policy, reward in [(loaded.policy, loaded.reward_test), (load_policy(tmp_path), load_reward(tmp_path))]:
        acts = [each.predict(steps.obs, deterministic=True)[0] for each in (policy, saved.policy)]
        np.testing.assert_allclose(*acts, atol=1e-4)
        np.testing.assert_allclose(reward.predict(*steps[:4]), saved.reward_test.predict(*steps[:4]), atol=1e-4)
    loaded.train(256)
    assert loaded.gen_algo.num_timesteps == 512 and loaded.policy.device.type == second


@pytest.mark.parametrize("make", META.values(), ids=META)
def test_a_meta_learner_adapts_on_its_gpu(cars, make):
    meta = make(cars, "cuda")
    meta.train(1024)
    adapted = meta.adapt(cars.demos("right"), cars.env("right"), 256)
    assert len(adapted.samples.generated.steps.obs) == 256
    assert adapted.policy.device.type == adapted.reward_test.device.type == "cuda"
