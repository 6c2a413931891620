"""Adversarial IRL on one task."""
