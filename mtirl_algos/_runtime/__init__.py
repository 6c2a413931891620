"""Plumbing: threads, progress bars, extras, atomic writes and archives."""
