"""``mtirl reproduce``."""

from typing import Any

import click

from mtirl_algos.cli.options import LAYOUT, ListCommand, given, sweep_options


@click.group()
def reproduce() -> None:
    """Run a benchmark experiment, print its table and save its figure."""


def _print_scores(results: Any, titles: dict[str, str], out: Any, *groups: str) -> None:
    from mtirl_algos.reporting.curves import summarize

    by = [*groups, "method", "demos"]
    for score, title in titles.items():
        table = summarize(results.dropna(subset=score), score, by, lower_is_better=score == "regret")
        if len(table):
            click.echo(f"{title}\n\n{table.sort_index().to_string(float_format='{:.3f}'.format)}\n")
    click.echo(f"Saved results.csv and the figures in {out}.")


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
        title = f"Value as a fraction of the oracle's ({oracles})"
    else:
        title = f"Value (the oracle's is {oracles})"
    _print_scores(results, {"value": title}, options["out"])


@reproduce.command(cls=ListCommand)
@sweep_options("transfer")
def transfer(**options: Any) -> None:
    """A harder gridworld: generated layouts, held-out tasks, any start.

    By default it runs multitask, paper and ridge on 10 layouts, with 1, 2 and 5 demonstrations.
    """
    from mtirl_algos.experiments.gridworld import reproduce_transfer

    _print_scores(reproduce_transfer(**given(options)), {"regret": "Regret (lower is better)"}, options["out"])


@reproduce.command(cls=ListCommand)
@click.option("--cases", multiple=True, metavar="NAME...", help="fixed, variable. [default: both]")
@click.option("--steps", type=int, help="Environment steps for each task. [default: 200000]")
@sweep_options("car")
def car(**options: Any) -> None:
    """The paper's mountain-car experiment.

    The methods are single, reptile, shared and context. By default it runs 4 seeds, with 1, 2, 10 and 100
    demonstrations.
    """
    from mtirl_algos.experiments.car import reproduce_car

    titles = {
        "policy_return": "policy_return: AIRL's own policy",
        "replanned_return": "replanned_return: the reward alone",
    }
    _print_scores(reproduce_car(**given(options)), titles, options["out"], "case")


@reproduce.command("few-shot", cls=ListCommand)
@click.option("--families", multiple=True, metavar="NAME...", help="fixed, pendulum. [default: both]")
@click.option("--steps", type=int, help="Environment steps for each source task. [default: 150000]")
@sweep_options("few-shot")
def few_shot(**options: Any) -> None:
    """Held-out cars and pendulums, scored from random (0) to expert (1).

    The methods are single, reptile, shared and context. By default it runs 5 seeds, with 1 demonstration.
    """
    from mtirl_algos.experiments.few_shot import reproduce_few_shot

    titles = {"policy_score": "policy_score: AIRL's own policy", "replanned_score": "replanned_score: the reward alone"}
    _print_scores(reproduce_few_shot(**given(options)), titles, options["out"], "family")


@reproduce.command(cls=ListCommand)
@click.option("--families", multiple=True, metavar="NAME...", help="maze, reacher, cheetah. [default: all]")
@click.option("--splits", multiple=True, metavar="NAME...", help="within (the default), beyond the sources' range.")
@click.option("--steps", type=int, help="Environment steps of meta-training. [default: 400000]")
@click.option("--targets", type=int, help="New tasks for each seed. [default: 20]")
@click.option("--refined", type=int, help="How many of them are also learned with 65,536 steps. [default: 1]")
@click.option("--retrained", type=int, help="How many of them get a new PPO. [default: 1]")
@sweep_options("meta")
def meta(**options: Any) -> None:
    """New tasks in the maze, the reacher and the cheetah, scored from random (0) to expert (1).

    The methods are context, cloning, nearest, single, reptile, shared and true. By default it runs one seed, with 1
    demonstration.
    """
    from mtirl_algos.experiments.meta import reproduce_meta

    titles = {
        "policy_score": "policy_score: the method's own policy",
        "planned_score": "planned_score: value iteration on the reward",
        "moved_score": "moved_score: the same, with the barrier moved",
        "retrained_score": "retrained_score: a new PPO on the reward, in the maze with the barrier moved",
    }
    _print_scores(reproduce_meta(**given(options)), titles, options["out"], "family", "split", "env_steps")
