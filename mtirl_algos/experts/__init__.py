"""Planners for our environments. They accept any reward, so they also replan for learned ones."""
