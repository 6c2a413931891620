"""Maximum causal entropy IRL on finite MDPs, in NumPy, SciPy and numba. No torch."""

from mtirl_algos.tabular.episodes import Episodes
from mtirl_algos.tabular.features import Features
from mtirl_algos.tabular.fit import Fit, adapt_tasks, fit_tasks
from mtirl_algos.tabular.likelihood import Evidence, gather_evidence
from mtirl_algos.tabular.mixture import Mixture, fit_mixture
from mtirl_algos.tabular.objective import Objective
from mtirl_algos.tabular.planning import (
    occupancy,
    optimal_policy,
    policy_values,
    sample_episodes,
    soft_policy,
    soft_values,
    uniform_policy,
)
from mtirl_algos.tabular.prior import Prior
from mtirl_algos.tabular.uncertainty import Uncertainty

__all__ = [
    "Episodes",
    "Evidence",
    "Features",
    "Fit",
    "Mixture",
    "Objective",
    "Prior",
    "Uncertainty",
    "adapt_tasks",
    "fit_mixture",
    "fit_tasks",
    "gather_evidence",
    "occupancy",
    "optimal_policy",
    "policy_values",
    "sample_episodes",
    "soft_policy",
    "soft_values",
    "uniform_policy",
]
