"""The benchmark experiments, and the runner that sweeps them."""
