"""How well a model predicts decisions that it was not fitted on, beside simpler models. It needs no true reward."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos._runtime.threads import serial_blas, thread_map
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Columns
from mtirl_algos.evaluation.baselines import policy_scores
from mtirl_algos.evaluation.folds import deal, in_enough_units
from mtirl_algos.model.estimates import Estimates
from mtirl_algos.model.model import Model, fit_model
from mtirl_algos.model.prediction import per_decision, scored_whole, unseen
from mtirl_algos.model.problem import AnyDemonstrations, Problem
from mtirl_algos.tabular.goals import infinite_values
from mtirl_algos.tabular.history import MAX_HISTORY
from mtirl_algos.tabular.inference.shared_draws import is_panel
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError, check_count

MODELS = ("model", "single", "joint", "counts", "uniform")
TEST_FILE = "test set"
_FOLDS, _MANY_DECISIONS, _MANY_UNITS, _MANY_WEIGHTS = 5, 200_000, 200, 100_000
# Of all tasks' policies together. With fewer than the first, threads only take turns at the interpreter.
_THREAD_ENTRIES, _MANY_ENTRIES = 5000, 100_000_000
# A baseline wins if it leads by this many standard errors, and by this many nats a decision.
_CLEAR_LEAD, _LEAST_LEAD = 2.0, 5e-4
_BASELINES = {
    "single": "Fitting each task alone",
    "joint": "One reward for all tasks",
    "counts": "A table of how often each action was taken in each state",
    "uniform": "Choosing at random",
}


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Mean log-likelihoods per decision, in nats.

    Args:
        by_task: ``decisions``, and a column for each of `MODELS`. A large panel has no ``single``.
        method: what was held out.
        differences: for each baseline, its ``difference`` from the model, and that difference's ``std_error`` over the
            held-out episodes or blocks.
        advice: if a baseline clearly beats the model, a few sentences that say so and what to try. Otherwise empty.
        new_tasks: those that the model had not seen, which are scored by their mean likelihood over its population.
    """

    by_task: pd.DataFrame
    method: str
    differences: pd.DataFrame
    advice: str
    new_tasks: list[str]

    @property
    def overall(self) -> dict[str, float]:
        return {
            name: float(np.average(self.by_task[name], weights=self.by_task["decisions"]))
            for name in MODELS
            if name in self.by_task
        }


@serial_blas()
@progress_bar("Scoring")
def held_out(
    model: Model,
    test: AnyDemonstrations | Demonstrations | None = None,
    folds: int | None = None,
    columns: Columns = None,
) -> HeldOut:
    """Score `model` and the baselines on `test` or, without it, by cross-validation within each task.

    ``single`` and ``joint`` are fitted with the model's strength, or with their own under ``auto``. For adapted tasks,
    ``joint`` is the prior's mean. ``counts`` is how often all tasks took each action in each state, plus one. All
    three get the model's history, and ``counts`` gets each episode's goal too.

    Args:
        model: from `fit` or `Model.adapt`.
        test: held-out demonstrations, of the same tasks or of new ones, in any form that `fit` takes.
        folds: by default 5. Only one of them is run for a large panel, past 100,000 weights, past 100 million
            tasks × states × actions × steps, or past 200,000 decisions in at least 200 episodes or blocks. Every fold
            learns its prior anew, and its dynamics if they were estimated.
        columns: your own column names in `test`.

    Returns:
        The scores: ``overall``, ``by_task``, their ``differences``, the ``method``, and ``advice`` if a baseline wins.

    Raises:
        InputError: if the model was loaded from a file, and so has no training data.

    Example:
        >>> scores = held_out(fit("examples/data/demos.csv", "examples/data/transitions.csv"))
        >>> list(scores.overall)
        ['model', 'single', 'joint', 'counts', 'uniform']
    """
    if (training := model.training) is None:
        raise InputError("A loaded model has no training data to fit baselines on. Use its score method.")
    if test is not None:
        read = test if isinstance(test, Demonstrations) else model.read(test, columns)
        model, read = model.ready_for(read, None, None), read.cut(in_enough_units(read.episodes))
        return _summarized(model, read, _scores(model, model.problem, training, read, refit=False), TEST_FILE)
    heavy = (
        model.fit.weights.size > _MANY_WEIGHTS
        or model.fit.is_panel
        or _entries(model.problem, training) > _MANY_ENTRIES
    )
    return _summarized(model, *cross_validate(model, partial(_scores, model, refit=True), folds, heavy))


def cross_validate(
    model: Model, score: Callable[[Problem, Demonstrations, Demonstrations], FloatArray], folds: int | None, heavy: bool
) -> tuple[Demonstrations, FloatArray, str]:
    """The episodes or blocks that were held out, their scores on the last axis, and the method's name.

    Args:
        score: from a problem, the training data and the held-out data to the scores.
        heavy: whether fitting takes so long that one fold must do, unless `folds` is given.
    """
    training = model.training
    assert training is not None
    n_decisions = len(training.episodes.step)
    if n_decisions < 2:
        raise InputError("Cross-validation needs at least two decisions. Give a test set.")
    n_folds = min(_FOLDS if folds is None else check_count("folds", folds, 2, 100), n_decisions)
    units, fold, unit_name = deal(training.episodes, n_folds)
    only_one = folds is None and (heavy or (n_decisions > _MANY_DECISIONS and len(units) >= _MANY_UNITS))
    numbers, pieces, parts = np.unique(fold)[: 1 if only_one else None], training.cut(units), []
    with progress_bar("Cross-validating", len(numbers)) as advance:
        for number in numbers:
            problem, held, rest = model.problem, pieces.select(fold == number), fold[units.episode] != number
            kept = training.episodes.decisions(rest)
            train = replace(training, episodes=kept).select(kept.lengths > 0)
            if problem.source:
                problem, train, held = problem.learned_from(train, held, training.episodes.last[rest])
            parts.append(score(problem, train, held))
            advance(1)
    run = np.isin(fold, numbers)
    scores = np.concatenate(parts, axis=-1)[..., np.argsort(np.argsort(fold[run], kind="stable"))]
    return pieces.select(run), scores, f"{n_folds}-fold cross-validation by {unit_name}" + ", one fold" * only_one


def mean_with_error(gaps: FloatArray, sizes: IntArray, unit: IntArray) -> tuple[FloatArray, FloatArray]:
    """Each row of `gaps` per decision, and its standard error over units. Columns with one `unit` count as one."""
    _, unit = np.unique(unit, return_inverse=True)
    mean, n_units = gaps.sum(axis=1) / sizes.sum(), unit.max() + 1
    squares = np.square([np.bincount(unit, row) for row in gaps - np.outer(mean, sizes)]).sum(axis=1)
    return mean, np.sqrt(squares * n_units / (n_units - 1)) / sizes.sum() if n_units > 1 else mean + np.inf


def _summarized(model: Model, held: Demonstrations, scores: FloatArray, method: str) -> HeldOut:
    """`scores` has a row for each of `MODELS`, and a column for each of the episodes of `held`."""
    if np.isinf(scores[0]).any():
        raise infinite_values()
    # A baseline whose values are infinite has no policy to score.
    scores = np.where(np.isinf(scores).any(axis=1, keepdims=True), np.nan, scores)
    task, whole = held.episodes.task, scored_whole(model, held) | unseen(model, held)
    unit = np.where(whole[task], -1 - task, np.arange(len(task)))
    lead, error = mean_with_error(scores[1:] - scores[0], held.episodes.lengths, unit)
    differences = pd.DataFrame({"difference": lead, "std_error": error}, pd.Index(MODELS[1:], name="baseline"))
    by_task = per_decision(held, **dict(zip(MODELS, scores, strict=True)))
    new = list(held.tasks.take(np.flatnonzero(unseen(model, held))))
    return HeldOut(by_task.dropna(axis=1, how="all"), method, differences.dropna(), _advice(model, differences), new)


def _advice(model: Model, differences: pd.DataFrame) -> str:
    lead, error = differences["difference"], differences["std_error"]
    if not (wins := (lead > _CLEAR_LEAD * error) & (lead > _LEAST_LEAD)).any():
        return ""
    best, settings = lead[wins].idxmax(), model.settings
    if best in ("single", "joint") and settings.method != "adapt":
        tries = [keyword("method", best)]
    elif model.problem.feature_kind != "state-action" and settings.method != "adapt":
        tries = [f"{keyword('features', 'state-action')} or other features of the actions", "another discount"]
    else:
        tries = ["more demonstrations", "fewer or other features"]
    if settings.method != "adapt":
        length = model.problem.history.length if model.problem.history else 0
        tries += [f"{keyword('history', length + 1)} if choices depend on earlier ones"] * (length < MAX_HISTORY)
        tries += [f"{keyword('modes', 'auto')} if aims change within an episode"] * (not settings.is_mixture)
        tries += ["a goal column if each episode has its own"] * (not model.problem.domains.values[0].mdp.goals)
    tries += [keyword("strength", "auto")] * (settings.strength != "auto")
    tries += [keyword("objective", "likelihood")] * (settings.objective != "likelihood")
    return (
        f"{_BASELINES[best]} ({best}) predicts the held-out decisions better than the model does, "
        f"by {lead[best]:.4f} ± {error[best]:.4f} nats each. Read the weights with caution. "
        f"Try {', or '.join(tries)}."
    )


def _scores(like: Model, problem: Problem, train: Demonstrations, test: Demonstrations, refit: bool) -> FloatArray:
    """Each test episode's log-likelihood under each of `MODELS`. With `refit`, `like` is fitted again on `train`."""
    settings, plain = like.settings, not like.settings.is_mixture
    # With one task, all methods find the same weights.
    alike = len(train.tasks) == len(test.tasks) == 1 and settings.method != "adapt"

    def is_own(method: str) -> bool:
        return plain and (alike or method == settings.method)

    def fitted(method: str) -> Model:
        if not refit and is_own(method):
            return like
        return fit_model(
            replace(problem, covariates=None), train, settings.instead(method=method), _start(like, problem)
        )

    def joint_and_model() -> tuple[Model, Model | None]:
        joint = _unadapted(like) if settings.method == "adapt" else fitted("joint")
        if not refit or is_own("single") or is_own("joint"):
            return joint, None
        return joint, refitted(like, problem, train, joint)

    if alike or like.fit.is_panel or (not is_own("single") and is_panel(problem.objective(train, settings.objective))):
        # Fitting each task alone would plan for each, which is what a panel is too large for.
        joint, model = joint_and_model()
        single = joint if alike else None
    else:
        jobs: list[Callable[[], Any]] = [partial(fitted, "single"), joint_and_model]
        single, (joint, model) = thread_map(lambda job: job(), jobs, _entries(problem, train) > _THREAD_ENTRIES)
    model = model or (like if not refit else joint if is_own("joint") else single)
    scored = {one: one.log_likelihoods(test) for one in {model, single, joint} if one}
    nothing = np.full(len(test.episodes), np.nan)
    return np.array(
        [*(scored[one] if one else nothing for one in (model, single, joint)), *policy_scores(problem, train, test)]
    )


def _entries(problem: Problem, data: Demonstrations) -> int:
    mdp = problem.features.values[0].mdp
    return len(data.tasks) * mdp.available.size * (mdp.horizon or 1)


def _start(like: Model, problem: Problem) -> Model | None:
    """A joint fit to search from, if its weights mean the same in `problem`."""
    return like if like.pooled and like.fit.groups and problem.features is like.problem.features else None


def _unadapted[M: Estimates](model: M) -> M:
    """With every task at the prior's mean."""
    if model.switching:
        return replace(model, switching=_unadapted(model.switching))
    means = model.fit.prior.given(model.problem.covariates_of(model.tasks)).mean
    return replace(model, fit=replace(model.fit, weights=means + 0 * model.fit.weights))


def refitted(like: Model, problem: Problem, train: Demonstrations, joint: Model | None = None) -> Model:
    """Fit `train` as `like` was fitted, with as many clusters or modes, or under the same prior if it was adapted."""
    settings = like.settings
    n_units = len(np.unique(train.episodes.task)) if like.members else len(train.episodes)
    clusters, modes = settings.clusters and min(len(like.tasks), n_units), settings.modes and len(like.tasks)
    base = like if settings.method == "adapt" else joint or _start(like, problem)
    return fit_model(problem, train, replace(settings, clusters=clusters, modes=modes), base)
