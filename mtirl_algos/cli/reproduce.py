"""``mtirl reproduce``."""

from typing import Any

import click

from mtirl_algos.cli.options import LAYOUT, ListCommand, given, sweep_options


@click.group()
def reproduce() -> None:
    """Run a benchmark experiment, print its table and save its figure."""


def _print_table(title: str, results: Any, score: str, out: Any) -> None:
    from mtirl_algos.evaluation.curves import summarize

    table = summarize(results, score, ["method", "demos"], lower_is_better=score == "regret")
    click.echo(f"{title}\n\n{table.loc[results['method'].unique()].to_string(float_format='{:.3f}'.format)}")
    click.echo(f"\nSaved {out / 'results.csv'} and {out / 'figure.png'}.")


@reproduce.command(cls=ListCommand)
@click.option("--layout", type=LAYOUT, help="A file has a row of cells on each line. [default: paper]")
@sweep_options("gridworld")
def gridworld(**options: Any) -> None:
    """The paper's gridworld experiment.

    The methods are multitask, paper, paper-single, paper-joint and ridge. By default it runs 10 seeds, with 1, 2, 5,
    10, 20, 50 and 100 demonstrations.
    """
    from mtirl_algos.experiments.gridworld import reproduce_gridworld

    results = reproduce_gridworld(**given(options))
    oracles = ", ".join(f"{task} {value:.2f}" for task, value in results.groupby("target")["oracle"].first().items())
    if (results["oracle"] > 0).all():
        results["value"] /= results["oracle"]
        _print_table(f"Value as a fraction of the oracle's ({oracles})", results, "value", options["out"])
    else:
        _print_table(f"Value (the oracle's is {oracles})", results, "value", options["out"])


@reproduce.command(cls=ListCommand)
@sweep_options("transfer")
def transfer(**options: Any) -> None:
    """A harder gridworld: generated layouts, held-out tasks, any start.

    By default it runs multitask, paper and ridge on 10 layouts, with 1, 2 and 5 demonstrations.
    """
    from mtirl_algos.experiments.gridworld import reproduce_transfer

    _print_table("Regret (lower is better)", reproduce_transfer(**given(options)), "regret", options["out"])


def _print_scores(results: Any, group: str, scores: list[str], out: Any) -> None:
    from mtirl_algos.evaluation.curves import summarize

    for score in scores:
        table = summarize(results.dropna(subset=score), score, [group, "method", "demos"])
        if len(table):
            click.echo(f"{score}\n\n{table.to_string(float_format='{:.2f}'.format)}\n")
    click.echo(f"Saved results.csv and the figures in {out}.")


@reproduce.command(cls=ListCommand)
@click.option("--cases", multiple=True, metavar="NAME...", help="fixed, variable. [default: both]")
@click.option("--steps", type=int, help="Environment steps for each task. [default: 200000]")
@sweep_options("car")
def car(**options: Any) -> None:
    """The paper's mountain-car experiment.

    The methods are single, reptile and shared. By default it runs 4 seeds, with 1, 2, 10 and 100 demonstrations.
    """
    from mtirl_algos.experiments.car import reproduce_car

    _print_scores(reproduce_car(**given(options)), "case", ["policy_return", "replanned_return"], options["out"])


@reproduce.command("few-shot", cls=ListCommand)
@click.option("--families", multiple=True, metavar="NAME...", help="fixed, variable, pendulum. [default: all]")
@click.option("--steps", type=int, help="Environment steps for each source task. [default: 150000]")
@sweep_options("few-shot")
def few_shot(**options: Any) -> None:
    """Held-out cars and pendulums, scored from random (0) to expert (1).

    The methods are single, reptile and shared. By default it runs 5 seeds, with 1 demonstration.
    """
    from mtirl_algos.experiments.few_shot import reproduce_few_shot

    _print_scores(reproduce_few_shot(**given(options)), "family", ["policy_score", "replanned_score"], options["out"])
