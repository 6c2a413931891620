import numpy as np
import pandas as pd
import pytest

from mtirl_algos.data.covariates import Covariates
from mtirl_algos.data.names import Names
from mtirl_envs.errors import InputError

TASKS = Names(["ann", "bo", "cy", "di", "ed", "flo"])
CLEAN = "task,age,drug\nann,20.5,none\nbo,30,low\ncy,40,high\ndi,50,none\ned,60,low\nflo,39.5,high\n"
EXPECTED = [[-19.5, 0, 1], [-10, 1, 0], [0, 0, 0], [10, 0, 1], [20, 1, 0], [-0.5, 0, 0]]


def read(tmp_path, text, columns=None):
    (tmp_path / "people.csv").write_text(text, encoding="utf-8", newline="")
    return Covariates.read(tmp_path / "people.csv", columns, TASKS, 3)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("\n", "\r\n\r\n"),
        "\ufeffOur volunteers\n\n" + CLEAN.replace("task", "TASK").replace("ann", " Ann "),
        CLEAN + "gus,,placebo\nhal,unknown,low\n",
        CLEAN + "ann,20.5,none\n",
        "".join(f"{number or 'id'},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_file_as_people_save_it_gives_centred_numbers_and_indicators(tmp_path, text):
    found = read(tmp_path, text)
    assert found.terms == ["age", "drug[low]", "drug[none]"]
    np.testing.assert_allclose(found.of(TASKS), EXPECTED)


def test_the_task_column_may_be_named_or_an_index_and_categories_keep_their_order(tmp_path):
    np.testing.assert_allclose(read(tmp_path, CLEAN.replace("task", "who"), {"task": "who"}).of(TASKS), EXPECTED)
    dose = pd.Categorical([5, 0, 10] * 2, categories=[10, 7, 5, 0])
    frame = pd.DataFrame({"dose": dose, "smokes": [True] * 3 + [False] * 3}, pd.Index(list(TASKS), name="task"))
    assert Covariates.read(frame, None, TASKS, 3).terms == ["dose[5]", "dose[0]", "smokes"]


def with_column(name, cells):
    return "".join(f"{line},{cell}\n" for line, cell in zip(CLEAN.splitlines(), [name, *cells], strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("40", ""), "line 4: age is missing for the task cy"),
        (CLEAN.replace("30,low", "30,NA"), "line 3: drug is missing for the task bo"),
        (CLEAN.replace("40", "forty"), "line 4: age is 'forty'"),
        (CLEAN.replace("cy", "si"), "no row for the task cy"),
        (CLEAN + "bo,31,low\n", "line 8: task 'bo' has another age"),
        (CLEAN.replace("60,low", "60,Low"), "only in letter case"),
        (with_column("site", "xxxxxx"), "site is constant"),
        (with_column("year", [0.1] * 6), "year is constant"),
        (with_column("months", [246, 360, 480, 600, 720, 474]), "months is collinear with age,"),
        (with_column("treated", "nyynyy"), r"treated\[y\] is collinear with drug\[none\],"),
        (with_column("name", "abcdef"), "'name' has 6 levels"),
        (with_column("Age", range(6)), "two covariates named"),
        (with_column("mean", [1, 5, 2, 2, 9, 3]), "Rename the column"),
        ("task\nann\n", "has no covariates"),
    ],
)
def test_bad_covariates_are_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_new_tasks_are_centred_as_the_training_tasks_were_and_need_a_level_that_those_had(tmp_path):
    known, new = read(tmp_path, CLEAN + "gus,41,high\n"), Names(["gus", "hal"])
    hal = pd.DataFrame({"task": ["hal"], "drug": "LOW", "age": 70})
    assert known.extended(hal, None, new).of(new).tolist() == [[1, 0, 0], [30, 1, 0]]
    for table, message in [
        (hal.assign(drug="huge"), "drug is 'huge', which no training task had"),
        (hal.drop(columns="age"), "no column 'age'"),
        (hal.assign(age=np.nan), "age is missing for the task hal"),
        (hal.assign(task="ida"), "no row for the task hal"),
    ]:
        with pytest.raises(InputError, match=message):
            known.extended(table, None, new)
