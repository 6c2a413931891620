"""Drawing with pygame. The environments import this on their first frame."""

import os

# The greeting would land in the commands' standard output.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
