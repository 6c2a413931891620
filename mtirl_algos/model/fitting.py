"""`fit`: from the user's inputs to a `Model`."""

import pandas as pd

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.covariates import AnyCovariates
from mtirl_algos.data.domain import Columns
from mtirl_algos.model.discount import fit_choosing_discount, given_discount
from mtirl_algos.model.model import Model
from mtirl_algos.model.problem import AnyDemonstrations, AnyFeatures, AnyTransitions, read_inputs
from mtirl_algos.model.settings import Settings


@progress_bar("Fitting")
def fit(
    demonstrations: AnyDemonstrations,
    transitions: AnyTransitions | None = None,
    features: AnyFeatures = "state",
    *,
    horizon: int | None = None,
    discount: float | str | None = None,
    history: int = 0,
    modes: int | str | None = None,
    covariates: AnyCovariates | None = None,
    coordinates: PathLike | pd.DataFrame | None = None,
    columns: Columns = None,
    method: str = "multitask",
    strength: float | str = "auto",
    estimate: str = "mode",
    objective: str = "likelihood",
    clusters: int | str | None = None,
    cluster_by: str = "episode",
    errors: str = "robust",
    seed: int = 0,
) -> Model:
    """Learn each task's linear reward from its decisions, under a prior that the tasks share.

    Args:
        demonstrations: a CSV file or DataFrame with the columns task, episode, step, state and action; one task's
            episodes; or a mapping from task name to episodes. Episodes are `Episode`s, imitation's `Trajectory`s or
            `Transitions`, pairs of arrays (observations, actions), or a Minari dataset. A table's ``goal`` column
            names the state at which each episode ends.
        transitions: a CSV file, a DataFrame, a `TabularMDP`, or an environment that `as_mdp` converts. None estimates
            them from the demonstrations. They differ by task in a mapping from task name, or with a ``task`` column.
        features: ``"state"``, ``"state-action"``, a CSV file, a DataFrame or an array. They may differ by task too.
        horizon: makes the policy depend on the step, and the default discount 1.
        discount: by default 0.95, or 1 with goals. Where episodes end in terminal states, the default is 0.95 or 1,
            whichever has the greater evidence. ``"auto"`` estimates it, with `Model.discount_interval`.
        history: lets choices depend on this many earlier states and actions, each further one shrunk by a learned
            amount. A features table may then have the columns ``previous_state`` and ``previous_action``.
        modes: fit this many rewards, or ``"auto"`` many, between which a demonstrator switches within an episode.
        covariates: a CSV file or DataFrame with a ``task`` column, and a column of numbers or text for each covariate.
            They move the tasks' mean, and `Model.population_table` has their slopes.
        coordinates: a CSV file or DataFrame with the columns state, x and y, for the report's maps.
        columns: your own column names, as in ``{"task": "subject"}``.
        method: ``"multitask"`` learns the tasks' mean, ``"single"`` fits each alone, and ``"joint"`` one reward to all.
        strength: the prior's precision λ, or ``"auto"`` to learn its covariance. 0 is plain maximum likelihood.
        estimate: the posterior's ``"mode"`` or ``"mean"``.
        objective: ``"likelihood"``, or the paper's ``"feature_matching"``.
        clusters: ignore the tasks, and fit a mixture of this many rewards, or of ``"auto"`` many.
        cluster_by: whether those group each ``"episode"``, or each whole ``"task"``.
        errors: ``"robust"`` to dependence within tasks and episodes, or ``"classical"``.
        seed: for the posterior mean and for clusters and modes.

    Returns:
        The fitted model. Check its `converged`.

    Raises:
        InputError: if an input is malformed, contradicts another, or is past a limit. It names the line and the cause.

    Example:
        >>> model = fit("examples/data/demos.csv", "examples/data/transitions.csv", "examples/data/features.csv")
        >>> model.converged, model.weights.shape
        (True, (6, 5))
    """
    settings = Settings(method, strength, estimate, objective, clusters, seed, cluster_by, errors, modes)
    problem, training = read_inputs(
        demonstrations,
        transitions,
        features,
        horizon,
        given_discount(discount),
        columns,
        covariates,
        history,
        coordinates,
    )
    return fit_choosing_discount(problem, training, settings, discount == "auto")
