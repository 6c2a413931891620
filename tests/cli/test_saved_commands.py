import io
import json

import numpy as np
import pandas as pd
import pytest
from reference import SAMPLE, mtirl, public_data

import mtirl_algos

DYNAMICS = ["--transitions", SAMPLE / "transitions.csv", "--features", SAMPLE / "features.csv"]
PEOPLE = pd.DataFrame({"task": [f"animal_{n}" for n in range(1, 8)], "=cage": list("xyxyxyx")}).replace("y", "<i>")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    PEOPLE[:6].to_csv(folder / "people.csv", index=False)
    printed = mtirl("fit", SAMPLE / "demos.csv", *DYNAMICS, "--covariates", folder / "people.csv", "--out", folder)
    return folder, printed


def test_the_population_comes_first_and_its_names_stay_text(fitted):
    folder, printed = fitted
    page, table = (folder / "report.html").read_text(encoding="utf-8"), pd.read_csv(folder / "population.csv")
    assert printed.index("=cage[x]") < printed.index("animal_1") and "<i>." not in page and "cage &lt;i&gt;" in page
    assert page.index("The population") < page.index("Held-out") < page.index("Simulated against observed")
    assert table["term"][:3].tolist() == ["mean", "'=cage[x]", "sd"]
    np.testing.assert_allclose(
        table.iloc[:, 2:], mtirl_algos.load_model(folder).population_table().iloc[:, 2:], rtol=1e-4
    )


def test_a_new_task_needs_its_covariates_in_every_command(fitted, tmp_path):
    PEOPLE[6:].to_csv(tmp_path / "more.csv", index=False)
    for command, *options in (["score"], ["predict"], ["adapt", "--out", tmp_path / "new"]):
        words = command, fitted[0], SAMPLE / "new.csv", *options
        assert "for animal_7. Give =cage with --covariates" in mtirl(*words, code=2)
        assert "animal_7" in (printed := mtirl(*words, "--covariates", tmp_path / "more.csv"))
    assert "1 task, 1 episode, 30 decisions" in printed


def test_predict_and_simulate_write_what_python_returns_and_replace_no_other_file(fitted, tmp_path):
    model, out = mtirl_algos.load_model(fitted[0]), tmp_path / "made.csv"
    printed = pd.read_csv(io.StringIO(mtirl("predict", fitted[0], SAMPLE / "demos.csv")))
    np.testing.assert_allclose(printed.iloc[:, 5:], model.predict(SAMPLE / "demos.csv").iloc[:, 5:])
    mtirl("simulate", fitted[0], "--episodes", 4, "--length", 9, "--seed", 3, "--out", out)
    assert pd.read_csv(out).astype(str).equals(model.simulate(4, length=9, seed=3).astype(str))
    assert "--overwrite" in mtirl("simulate", fitted[0], "--out", out, code=2)
    assert "216 decisions" in mtirl("fit", out, *DYNAMICS, "--folds", 0, "--out", tmp_path / "again")


def test_a_counterfactual_prints_and_saves_its_changes_and_can_be_compared(fitted, tmp_path):
    model = mtirl_algos.load_model(fitted[0])
    expected = model.counterfactual(weights={"food": 0, "effort": lambda weight: 2 * weight}).changes_table()
    printed = mtirl("counterfactual", fitted[0], "--set", "food=0", "--scale", "effort=2", "--out", tmp_path)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "changes.csv").iloc[:, 2:], expected.iloc[:, 2:], atol=1e-6)
    assert f"{expected['change'][0]:.6f}" in printed and "-0.000000" not in printed
    ranking = mtirl("compare", tmp_path, fitted[0], "--test", SAMPLE / "demos.csv")
    assert ranking.index(str(fitted[0])) < ranking.index(str(tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "Nothing is changed"), (["--scale", "food"], "FEATURE=NUMBER"), (["--set", "fun=1"], "Unknown feature")],
)
def test_a_bad_counterfactual_exits_with_2_and_writes_nothing(fitted, tmp_path, options, message):
    assert message in mtirl("counterfactual", fitted[0], *options, "--out", tmp_path / "out", code=2)
    assert not (tmp_path / "out").exists()


def test_a_counterfactual_never_replaces_its_model(fitted):
    assert "would replace" in mtirl(
        "counterfactual", fitted[0], "--set", "food=0", "--out", fitted[0], "--overwrite", code=2
    )


def test_a_reward_for_each_persons_career_predicts_new_people_better_than_one_for_all(tmp_path):
    """Up to the age of 22, which has a sixth of the states. A state's name begins with the age."""
    for name in ("train.csv", "test.csv", "transitions.csv.gz", "features.csv.gz"):
        table = pd.read_csv(public_data("careers") / name).query("state < '23'")
        if "next_state" in table:
            table["next_state"] = table["next_state"].where(table["next_state"] < "23", "end")
        table.to_csv(tmp_path / name, index=False)
    dynamics = ["--transitions", tmp_path / "transitions.csv.gz", "--features", tmp_path / "features.csv.gz"]
    mtirl("fit", tmp_path / "train.csv", *dynamics, "--test", tmp_path / "test.csv", "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["converged"] and summary["test"]["model"] > max(-0.862, summary["test"]["joint"] + 0.03)
    observed = pd.read_csv(tmp_path / "train.csv")["action"].value_counts(normalize=True)
    simulated = mtirl_algos.load_model(tmp_path).simulate(2)["action"].value_counts(normalize=True)
    assert simulated.to_dict() == pytest.approx(observed.to_dict(), abs=0.02)
