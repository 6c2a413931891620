"""Tables of counts, shrunk toward a coarser table by as much as their evidence favours."""

import numpy as np
from scipy import optimize, special

from mtirl_envs.arrays import FloatArray

_CONCENTRATIONS = 0.05, 1e5


def shrunk(counts: FloatArray, base: FloatArray, concentration: float) -> FloatArray:
    """The posterior mean of each distribution on the last axis, under a Dirichlet prior whose mean is `base`."""
    return (counts + concentration * base) / (counts.sum(axis=-1, keepdims=True) + concentration)


def log_evidence(counts: FloatArray, base: FloatArray, concentration: float) -> float:
    """The log probability of the draws that `counts` tallies, under that prior."""
    seen, totals = counts > 1e-9, counts.sum(axis=-1)
    prior = concentration * np.broadcast_to(base, counts.shape)[seen]
    rising = (special.gammaln(prior + counts[seen]) - special.gammaln(prior)).sum()
    return float(rising - (special.gammaln(concentration + totals) - special.gammaln(concentration)).sum())


def best_concentration(counts: FloatArray, base: FloatArray) -> float:
    found = optimize.minimize_scalar(
        lambda place: -log_evidence(counts, base, np.exp(place)),
        bounds=np.log(_CONCENTRATIONS),
        options={"xatol": 0.05},
    )
    return float(np.exp(found.x))
