"""Compiled kernels, linear solvers and planners."""
