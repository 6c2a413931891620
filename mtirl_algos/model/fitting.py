"""`fit`: from the user's inputs to a `Model`."""

from dataclasses import replace

import numpy as np

from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Columns
from mtirl_algos.model.model import Model, fit_model
from mtirl_algos.model.problem import AnyDemonstrations, AnyFeatures, AnyTransitions, Problem, read_inputs
from mtirl_algos.model.settings import Settings

# In nats of evidence. A lead that is not clear leaves the other discount a chance of 5 % or more.
_TIE, CLEAR_DISCOUNT_LEAD = 0.1, 3.0


def fit(
    demonstrations: AnyDemonstrations,
    transitions: AnyTransitions | None = None,
    features: AnyFeatures = "state",
    *,
    horizon: int | None = None,
    discount: float | None = None,
    columns: Columns = None,
    method: str = "multitask",
    strength: float | str = "auto",
    estimate: str = "mode",
    objective: str = "likelihood",
    clusters: int | str | None = None,
    seed: int = 0,
) -> Model:
    """Learn each task's linear reward from its decisions, under a prior that the tasks share.

    Args:
        demonstrations: a CSV file or DataFrame with the columns task, episode, step, state and action; one task's
            episodes; or a mapping from task name to episodes. Episodes are `Episode`s, imitation's `Trajectory`s or
            `Transitions`, pairs of arrays (observations, actions), or a Minari dataset.
        transitions: a CSV file, a DataFrame, a `TabularMDP`, or an environment that `as_mdp` converts. None estimates
            them from the demonstrations. They differ by task in a mapping from task name, or with a ``task`` column.
        features: ``"state"``, ``"state-action"``, a CSV file, a DataFrame or an array. They may differ by task too.
        horizon: makes the policy depend on the step, and the default discount 1.
        discount: without a horizon, by default 0.95. Where episodes end in terminal states, the default is 0.95 or 1,
            whichever has the greater evidence.
        columns: your own column names, as in ``{"task": "subject"}``.
        method: ``"multitask"`` learns the tasks' mean, ``"single"`` fits each alone, and ``"joint"`` one reward to all.
        strength: the prior's precision λ, or ``"auto"`` to learn its covariance. 0 is plain maximum likelihood.
        estimate: the posterior's ``"mode"`` or ``"mean"``.
        objective: ``"likelihood"``, or the paper's ``"feature_matching"``.
        clusters: ignore the tasks, and fit a mixture of this many rewards, or of ``"auto"`` many.
        seed: for the posterior mean and for clusters.

    Returns:
        The fitted model. Check its `converged`.

    Raises:
        InputError: if an input is malformed, contradicts another, or is past a limit. It names the line and the cause.

    Example:
        >>> model = fit("examples/data/demos.csv", "examples/data/transitions.csv", "examples/data/features.csv")
        >>> model.converged, model.weights.shape
        (True, (6, 5))
    """
    settings = Settings(method, strength, estimate, objective, clusters, seed)
    problem, training = read_inputs(demonstrations, transitions, features, horizon, discount, columns)
    return fit_choosing_discount(problem, training, settings)


def fit_choosing_discount(problem: Problem, training: Demonstrations, settings: Settings) -> Model:
    """If episodes end and nobody gave a discount, fit with the default and with none, and keep the better evidence.

    Unless it leads clearly, its intervals are widened to cover the other's weights.
    """
    if not problem.discount_is_open(training):
        return fit_model(problem, training, settings)
    models = [fit_model(one, training, settings) for one in (problem.discounted(1), problem)]
    if models[0].converged != models[1].converged:
        return models[models[1].converged]
    undiscounted, discounted = (model.fit.evidence() for model in models)
    lead = undiscounted - discounted
    # Where the data cannot tell, no discount leaves the weights in plain log odds.
    best, other = models[::-1] if lead < -_TIE else models
    if abs(lead) < CLEAR_DISCOUNT_LEAD:
        weights = other.fit.weights
        if best.memberships is not None and other.memberships is not None:
            weights = weights[(best.memberships.T @ other.memberships).argmax(axis=1)]
        # The root mean square error, if either discount is as likely to be the true one.
        best = replace(best, fit=replace(best.fit, shift=(weights - best.fit.weights) / np.sqrt(2)))
    return replace(best, discount_lead=abs(float(lead)))
