"""Demonstrations, dynamics and models, in and out of files."""
