"""The ``mtirl`` command. Each command imports what it needs when it runs, so that ``--help`` is instant."""

from typing import Any

import click

from mtirl_algos.cli.environments import demos, play, render
from mtirl_algos.cli.fit import adapt, fit, score
from mtirl_algos.cli.reproduce import reproduce
from mtirl_algos.extras import MissingExtraError


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        from mtirl_envs.errors import InputError

        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, MissingExtraError, OSError) as error:
            raise _Refusal(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="mtirl")
def main() -> None:
    """Learn what each of several demonstrators wants, by sharing what their rewards have in common."""


for command in (fit, adapt, score, reproduce, demos, render, play):
    main.add_command(command)
