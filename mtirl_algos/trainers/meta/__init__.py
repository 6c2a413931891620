"""Adversarial IRL over several tasks."""
