"""Held-out scores, reward distances, and watching an episode."""
