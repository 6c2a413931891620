"""Planners for our environments, for any reward, and the episode runner."""
