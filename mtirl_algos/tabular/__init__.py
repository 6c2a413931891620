"""Maximum causal entropy IRL on finite MDPs, in NumPy, SciPy and numba. No torch."""
