"""Progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from threading import Timer
from typing import Any

# In seconds. Shorter work shows nothing.
_DELAY = 0.5
# The display of the outermost open bar, or False if that one is hidden.
_display: ContextVar[Any] = ContextVar("display", default=None)


@contextmanager
def progress_bar(description: str, total: int | None = None, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error if that is a terminal, and yield the function that advances it.

    Inside another bar, it adds a row if it has a `total`. It can decorate a function too.
    """
    outer = _display.get()
    with ExitStack() as stack:
        if not show:
            stack.enter_context(_display.set(False))
        if not (show and sys.stderr and sys.stderr.isatty()) or outer is False or (outer and total is None):
            yield lambda amount: None
            return
        display = outer or _new_display()
        stack.enter_context(_display.set(display))
        row = display.add_task(description, total=total, visible=False)
        stack.callback(display.remove_task if outer else lambda row: display.live.stop(), row)

        def reveal() -> None:
            display.update(row, visible=True)
            display.start()

        (timer := Timer(_DELAY, reveal)).start()
        stack.callback(timer.join)
        stack.callback(timer.cancel)
        yield lambda amount: display.advance(row, amount)


def _new_display() -> Any:
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = [*Progress.get_default_columns(), TimeElapsedColumn()]
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
