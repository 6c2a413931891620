import numpy as np
import pytest
from reference import subjects
from scipy import stats

import mtirl_algos
from mtirl_envs.errors import InputError


@pytest.fixture(scope="module")
def study():
    (table, mdp, values), people, _ = subjects(60, 4, 10, effect=(2, 0))
    train, test = table.query("task < 30 and episode < 2"), table.query("task >= 30 or episode >= 2")
    options = {
        "joint": {"method": "joint"},
        "groups": {"covariates": people},
        "kinds": {"clusters": 2, "cluster_by": "task"},
    }
    return {name: mtirl_algos.fit(train, mdp, values, **given) for name, given in options.items()}, test


def test_on_a_test_set_a_difference_has_the_standard_error_of_its_mean_over_subjects(study):
    models, test = study
    test = test.query("episode >= 2")
    found = mtirl_algos.compare(models, test)
    scores = {name: model.score(test)["log_likelihood"].sort_index() for name, model in models.items()}
    assert list(found.index[[0, -1]]) == ["groups", "joint"]
    for name, row in found.iterrows():
        gaps = scores[name] - scores["groups"]
        assert row.tolist() == pytest.approx([scores[name].mean(), gaps.mean(), stats.sem(gaps)], abs=1e-4)


def test_without_one_every_model_gets_its_own_cross_validated_score(study):
    found = mtirl_algos.compare(study[0], folds=2)["score"]
    assert found.to_dict() == pytest.approx(
        {name: mtirl_algos.held_out(model, folds=2).overall["model"] for name, model in study[0].items()}
    )


def test_held_out_scores_new_tasks_as_score_does_and_names_them(study):
    model, test = study[0]["groups"], study[1]
    scores = mtirl_algos.held_out(model, test)
    assert scores.new_tasks == list(map(str, range(30, 60)))
    np.testing.assert_allclose(scores.by_task["model"], model.score(test)["log_likelihood"])
    np.testing.assert_allclose(scores.by_task["joint"], study[0]["joint"].score(test)["log_likelihood"])


def test_models_without_folds_in_common_are_refused(study, tmp_path):
    model, other = study[0]["joint"], mtirl_algos.fit(*subjects(30, 2, 10, seed=1)[0])
    mtirl_algos.save_model(model, tmp_path)
    for models, message in [
        ({"a": model, "b": other}, "'a' and 'b' were fitted to different decisions"),
        ({"a": model, "b": mtirl_algos.load_model(tmp_path)}, "'b' has no training data"),
        ([model, other], "a mapping from name"),
    ]:
        with pytest.raises(InputError, match=message):
            mtirl_algos.compare(models)
