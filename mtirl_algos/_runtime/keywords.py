"""Naming a setting in a message as its reader would write it: a flag in the shell, and a keyword in Python."""

from contextvars import ContextVar
from typing import Any

IN_SHELL = ContextVar("in_shell", default=False)


def keyword(name: str, value: Any = True) -> str:
    """``--std-errors`` or ``std_errors=True``; ``--columns task=NAME`` or ``columns={'task': 'NAME'}``."""
    if not IN_SHELL.get():
        return f"{name}={'...' if value is ... else repr(value)}"
    words = [f"{key}={item}" for key, item in value.items()] if isinstance(value, dict) else [str(value)]
    return " ".join([f"--{name.replace('_', '-')}", *([] if value is True or value is ... else words)])
