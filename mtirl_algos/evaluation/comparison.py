"""Which of several fitted models predicts the same held-out decisions best."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Columns
from mtirl_algos.evaluation.folds import ENOUGH_UNITS, in_enough_units
from mtirl_algos.evaluation.heldout import cross_validate, mean_with_error, refitted
from mtirl_algos.model.model import Model
from mtirl_algos.model.prediction import scored_whole
from mtirl_algos.model.problem import AnyDemonstrations, Problem
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError


@serial_blas()
@progress_bar("Comparing")
def compare(
    models: Mapping[str, Model],
    test: AnyDemonstrations | None = None,
    folds: int | None = None,
    columns: Columns = None,
) -> pd.DataFrame:
    """Score models of the same decisions on a test set or, without one, by cross-validation on the same folds.

    They may differ in anything else: features, discount, dynamics, covariates, method or clusters.

    Args:
        models: by name.
        test: held-out demonstrations, of the same tasks or of new ones, in any form that `fit` takes.
        folds: as in `held_out`. Every model is fitted again for each.
        columns: your own column names in `test`.

    Returns:
        A row for each model, best first: its ``score`` in nats per decision, the ``difference`` from the best, and that
        difference's ``std_error``. That is over tasks if there are 20 or more, and otherwise over episodes or blocks.

    Raises:
        InputError: if the models were fitted to different decisions, or one was loaded and there is no test set.

    Example:
        >>> files = [f"examples/data/{name}.csv" for name in ("demos", "transitions", "features")]
        >>> list(compare({"one reward": fit(*files, method="joint"), "a reward each": fit(*files)}).index)
        ['a reward each', 'one reward']
    """
    if not (isinstance(models, Mapping) and models and all(isinstance(one, Model) for one in models.values())):
        raise InputError('compare takes a mapping from name to fitted model, as in {"small": first, "large": second}.')
    if test is None:
        _check_same_decisions(models)
    heavy = any(model.fit.is_panel for model in models.values())
    tables = []
    for model in models.values():
        if test is None:
            held, scores, _ = cross_validate(model, partial(_refit_scores, model), folds, heavy)
        else:
            held = model.read(test, columns)
            held = held.cut(in_enough_units(held.episodes))
            scores = model.ready_for(held, None, None).log_likelihoods(held)
        episodes = held.episodes
        found = {"task": np.array([name.casefold() for name in held.tasks])[episodes.task], "size": episodes.lengths}
        table = pd.DataFrame(found | {"score": scores, "whole": scored_whole(model, held)[episodes.task]})
        # Models may number the tasks differently.
        tables.append(table.sort_values("task", kind="stable") if table["task"].nunique() > 1 else table)
    sizes, task = tables[0]["size"].to_numpy(), pd.factorize(tables[0]["task"])[0]
    if not all(np.array_equal(table["size"], sizes) for table in tables):
        raise InputError("The models read different decisions in the test set. Check that they name actions alike.")
    scores = np.array([table["score"] for table in tables])
    whole = np.any([table["whole"] for table in tables], axis=0) | (task.max() + 1 >= ENOUGH_UNITS)
    means, best = scores.sum(axis=1) / sizes.sum(), scores.sum(axis=1).argmax()
    difference, error = mean_with_error(scores - scores[best], sizes, np.where(whole, -1 - task, np.arange(len(task))))
    error[best] = 0
    table = pd.DataFrame(
        {"score": means, "difference": difference, "std_error": error}, pd.Index(list(models), name="model")
    )
    return table.sort_values("score", ascending=False, kind="stable")


def _refit_scores(model: Model, problem: Problem, train: Demonstrations, held: Demonstrations) -> FloatArray:
    return refitted(model, problem, train).log_likelihoods(held)


def _check_same_decisions(models: Mapping[str, Model]) -> None:
    first = None
    for name, model in models.items():
        if (data := model.training) is None:
            raise InputError(
                f"The model {name!r} has no training data to cross-validate on. Give {keyword('test', ...)}."
            )
        episodes, actions = data.episodes, np.array(list(model.domain_of(model.tasks[0]).actions))
        chosen = episodes.action if model.problem.domains.tasks else actions[episodes.action]
        own = episodes.task, episodes.lengths, chosen
        first = first or (name, own)
        if not all(map(np.array_equal, own, first[1], strict=True)):
            raise InputError(
                f"The models {first[0]!r} and {name!r} were fitted to different decisions, so they have no folds in "
                f"common. Fit both to the same table, or give {keyword('test', ...)}."
            )
