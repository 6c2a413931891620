"""``mtirl reproduce``."""

import click


@click.group()
def reproduce() -> None:
    """Run a benchmark experiment, print its table and save its figure."""
