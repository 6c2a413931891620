"""Maximum causal entropy IRL on finite MDPs, in NumPy, SciPy and numba. No torch."""

from mtirl_algos.tabular.episodes import Panel
from mtirl_algos.tabular.features import Features
from mtirl_algos.tabular.inference.fit import Fit, adapt_tasks, fit_tasks
from mtirl_algos.tabular.inference.mixture import Mixture, fit_mixture
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.uncertainty import Uncertainty
from mtirl_algos.tabular.likelihood import SufficientStatistics, gather_evidence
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

__all__ = [
    "Features",
    "Fit",
    "LowRankNormal",
    "Mixture",
    "Objective",
    "Panel",
    "SufficientStatistics",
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
