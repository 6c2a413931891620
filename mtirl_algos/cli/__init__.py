"""The ``mtirl`` command. Each command imports what it needs when it runs, so that ``--help`` is instant."""

import atexit
import gc
import io
import signal
import sys
import threading
from functools import partial
from typing import Any

import click

from mtirl_algos._runtime.keywords import IN_SHELL
from mtirl_algos.cli.environments import demos, play, render
from mtirl_algos.cli.fit import adapt, fit
from mtirl_algos.cli.reproduce import reproduce
from mtirl_algos.cli.saved import compare, counterfactual, predict, score, simulate
from mtirl_algos.cli.train import train


class _Refusal(click.ClickException):
    exit_code = 2


def _skip_last_collection() -> None:
    # The libraries that torch loads would report what they still hold as leaks.
    if "torch" not in sys.modules:
        gc.freeze()


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A console's encoding may lack a letter of someone's name.
            sys.stdout.reconfigure(errors="backslashreplace")
        # Searching the libraries' objects for garbage, as they load and at exit, takes a third of a short command.
        gc.set_threshold(50_000)
        atexit.register(_skip_last_collection)
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        from mtirl_envs.errors import InputError, MissingExtraError

        ctx.call_on_close(partial(IN_SHELL.reset, IN_SHELL.set(True)))
        if threading.current_thread() is threading.main_thread():
            # Leaving by an exception removes scratch files.
            before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
            ctx.call_on_close(partial(signal.signal, signal.SIGTERM, before))
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, MissingExtraError, OSError) as error:
            raise _Refusal(str(error)) from error
        except MemoryError as error:
            advice = "Use fewer states, actions, features or tasks, or allow more memory."
            raise _Refusal(f"Out of memory ({str(error) or 'no size is known'}). {advice}") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="mtirl")
def main() -> None:
    """Learn what each of several demonstrators wants, by sharing what their rewards have in common."""


for command in (fit, adapt, score, predict, simulate, counterfactual, compare, train, reproduce, demos, render, play):
    main.add_command(command)
