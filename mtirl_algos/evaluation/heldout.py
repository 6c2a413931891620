"""How well a model predicts decisions that it was not fitted on, beside simpler models. It needs no true reward."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.model import Columns, Model, fit_model, per_decision
from mtirl_algos.data.names import Names
from mtirl_algos.progress import progress_bar
from mtirl_algos.tabular import Episodes, uniform_policy
from mtirl_algos.threads import serial_blas, thread_map
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError, check_count

MODELS = ("model", "single", "joint", "counts", "uniform")
TEST_FILE = "test set"
_FOLDS, _MANY_DECISIONS, _MANY_WEIGHTS = 5, 200_000, 100_000


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Mean log-likelihoods per decision, in nats. `by_task` has ``decisions`` and a column for each of `MODELS`."""

    by_task: pd.DataFrame
    method: str

    @property
    def overall(self) -> dict[str, float]:
        return {name: float(np.average(self.by_task[name], weights=self.by_task["decisions"])) for name in MODELS}


@serial_blas()
def held_out(model: Model, test: Any = None, folds: int | None = None, columns: Columns = None) -> HeldOut:
    """Score `model` and the baselines on `test` or, without it, by cross-validation over the training episodes.

    ``single`` and ``joint`` are fitted with the model's strength, or with their own under ``auto``. For adapted tasks,
    ``joint`` is the prior's mean. ``counts`` is how often all tasks took each action in each state, plus one.

    Args:
        folds: by default 5, of which only the first is run past 200,000 decisions or 100,000 weights. Every
            fold learns its prior anew.
    """
    if (training := model.training) is None:
        raise InputError("A loaded model has no training data to fit baselines on. Use its score method.")
    if test is not None:
        read = test if isinstance(test, Demonstrations) else model.read(test, columns)
        return HeldOut(
            per_decision(read.tasks, read.episodes, **_scores(model, training, read, refit=False)), TEST_FILE
        )

    episodes = training.episodes
    if len(episodes) < 2:
        raise InputError("Cross-validation needs at least two episodes. Give a test set.")
    n_folds = min(_FOLDS if folds is None else check_count("folds", folds, 2, 100), len(episodes))
    large = len(episodes.step) > _MANY_DECISIONS or model.fit.weights.size > _MANY_WEIGHTS
    n_run = 1 if folds is None and large else n_folds
    # Episodes are in order of task, so dealing them in turn spreads each task over the folds.
    fold = np.arange(len(episodes)) % n_folds
    sums = []
    with progress_bar("Cross-validating", n_run) as advance:
        for number in range(n_run):
            train, held = (
                replace(training, episodes=episodes.select(part)) for part in (fold != number, fold == number)
            )
            sums.append(_scores(model, train, held, refit=True))
            advance(1)
    totals = {name: np.sum([part[name] for part in sums], axis=0) for name in MODELS}
    method = f"{n_folds}-fold cross-validation by episode" + (", first fold" if n_run < n_folds else "")
    return HeldOut(per_decision(training.tasks, episodes.select(fold < n_run), **totals), method)


def _scores(like: Model, train: Demonstrations, test: Demonstrations, refit: bool) -> dict[str, FloatArray]:
    """Summed log-likelihoods by task. With `refit`, the model is one fitted on `train` in the way that `like` was."""
    settings, n_tasks = like.settings, len(test.tasks)

    def fitted(method: str) -> Model:
        if not refit and (method, None) == (settings.method, settings.clusters):
            return like
        plain = replace(settings, method=method, clusters=None)
        return fit_model(_among(train, test.tasks), like.features, like.feature_names, plain)

    def joint_and_model() -> tuple[Model, Model | None]:
        if settings.method == "adapt":
            unadapted = np.broadcast_to(like.fit.prior.mean, like.fit.weights.shape)
            joint, base = replace(like, fit=replace(like.fit, weights=unadapted)), like.fit
        else:
            base = (joint := fitted("joint")).fit
        if not refit or (settings.clusters is None and settings.method in ("single", "joint")):
            return joint, None
        clusters = settings.clusters and min(len(like.tasks), len(train.episodes))
        return joint, fit_model(train, like.features, like.feature_names, replace(settings, clusters=clusters), base)

    jobs: list[Callable[[], Any]] = [partial(fitted, "single"), joint_and_model]
    single, (joint, model) = thread_map(lambda job: job(), jobs)
    model = model or ({"single": single, "joint": joint}[settings.method] if refit else like)

    mdp, episodes = train.domain.mdp, test.episodes
    counts = mdp.available.astype(float)
    np.add.at(counts, (train.episodes.state, train.episodes.action), 1)
    policies = {"counts": counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), "uniform": uniform_policy(mdp)}
    return {
        "model": model.log_likelihoods(episodes, n_tasks),
        "single": single.log_likelihoods(episodes, len(single.tasks))[:n_tasks],
        "joint": joint.log_likelihoods(episodes, len(joint.tasks))[:n_tasks],
        **{name: _policy_scores(policy, episodes, n_tasks) for name, policy in policies.items()},
    }


def _among(train: Demonstrations, tasks: Names) -> Demonstrations:
    """Number the training tasks as `tasks` does, with any others after them. Only a mixture's test set differs."""
    if train.tasks is tasks:
        return train
    numbers = tasks.numbers(train.tasks)
    others = np.flatnonzero(numbers < 0)
    numbers[others] = len(tasks) + np.arange(len(others))
    names = Names([*tasks, *(train.tasks[number] for number in others)])
    return replace(train, tasks=names, episodes=replace(train.episodes, task=numbers[train.episodes.task]))


def _policy_scores(policy: FloatArray, episodes: Episodes, n_tasks: int) -> FloatArray:
    logs = np.log(policy[episodes.state, episodes.action])
    return episodes.sum_by_task(np.bincount(episodes.episode, logs, len(episodes)), n_tasks)
