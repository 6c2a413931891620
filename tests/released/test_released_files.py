"""What a release saved opens, and answers as it did then."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from released import make

import mtirl_algos

FOLDER = Path(__file__).parent / "version_1"
every_trainer = pytest.mark.parametrize("name", make.TRAINERS)
needs_imitation = pytest.mark.skipif(not find_spec("imitation"), reason="needs the imitation extra")


def assert_as_released(name, answers):
    with np.load(FOLDER / "answers.npz") as released:
        for key, found in answers.items():
            tolerance = 1e-4 if key in ("adapted", "actions", "rewards") else 1e-9
            np.testing.assert_allclose(found, released[f"{name} {key}"], rtol=tolerance, atol=tolerance, err_msg=key)


@pytest.mark.parametrize("name", make.TABULAR)
def test_a_tabular_model_answers_the_same_and_still_does_when_saved_again(tmp_path, name):
    model = mtirl_algos.load_model(FOLDER / name)
    mtirl_algos.save_model(model, tmp_path)
    for opened in (model, mtirl_algos.load_model(tmp_path)):
        assert_as_released(name, make.tabular_answers(opened, make.TABULAR[name][0][0]))


@needs_imitation
@pytest.mark.parametrize("name", make.TRAINERS[:3])
def test_a_policy_and_a_reward_answer_the_same_without_their_trainer(name):
    parts = mtirl_algos.load_policy(FOLDER / name), mtirl_algos.load_reward(FOLDER / name)
    assert_as_released(name, make.adversarial_answers(*parts, FOLDER))


@needs_imitation
@every_trainer
def test_a_trainer_answers_the_same_and_still_does_when_saved_again(tmp_path, name):
    for folder in (FOLDER / name, tmp_path):
        trainer = make.trainer(name, FOLDER)
        trainer.load(folder)
        trainer.save(tmp_path)
        assert_as_released(name, make.trainer_answers(trainer, FOLDER))


@needs_imitation
def test_sacs_replay_is_filled_again_from_the_saved_steps():
    trainer = make.trainer("own_sac", FOLDER)
    trainer.load(FOLDER / "own_sac")
    steps, buffer = trainer.samples.generated.steps, trainer.gen_algo.replay_buffer
    np.testing.assert_array_equal(buffer.observations[: buffer.size()].reshape(-1, 2), steps.obs)
    np.testing.assert_allclose(buffer.rewards[:64].ravel(), trainer.reward_train.predict(*steps[:4]), atol=1e-5)


@needs_imitation
@every_trainer
def test_a_checkpoint_resumes_where_it_stopped(tmp_path, name):
    trainer, rounds = make.trainer(name, FOLDER), []
    checkpoint = shutil.copytree(FOLDER / f"{name}_checkpoint", tmp_path / "run")
    trainer.train(make.ROUNDS * trainer.round_timesteps, rounds.append, checkpoint=checkpoint)
    assert rounds == list(range(make.STOPPED_AFTER, make.ROUNDS))
