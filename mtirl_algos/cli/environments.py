"""``mtirl demos``, ``render`` and ``play``."""

from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import click

from mtirl_algos.cli.making import environment_options, is_ours, make, on_task, parsed
from mtirl_algos.cli.options import MODEL, OUTPUT, ListCommand, new_path, overwrite_option

_TASK_HELP = """A name, or JSON such as '{"gold": 5}'."""
_transitions = click.option("--transitions", type=OUTPUT, help="Also write the gridworld's dynamics here.")


def _check_outputs(env: Any, out: Path, transitions: Path | None) -> None:
    from mtirl_algos._runtime.atomic import check_writable

    tabular = hasattr(env.unwrapped, "layout")
    if transitions and (not tabular or transitions.resolve() == out.resolve()):
        problem = "it names the same file as --out." if tabular else "only the gridworld has a table of transitions."
        raise click.BadParameter(problem, param_hint="--transitions")
    if out.suffix.lower() == (".npz" if tabular else ".csv"):
        raise click.BadParameter(f"this environment's format is {'.csv' if tabular else '.npz'}.", param_hint="--out")
    for path in filter(None, (out, transitions)):
        check_writable(path)


@click.command(cls=ListCommand)
@environment_options
@click.option("--task", "tasks", multiple=True, metavar="TASK...", help=f"{_TASK_HELP} [default: every named task]")
@click.option("--sample", type=click.IntRange(1, 100_000), metavar="N", help="Draw this many tasks from the family.")
@click.option("--episodes", type=int, default=10, help="For each task.")
@click.option("--optimal", is_flag=True, help="Use the gridworld's optimal policy, not the soft one.")
@_transitions
@click.option("--out", type=OUTPUT, required=True, help="A .csv file for the gridworld, and otherwise an .npz file.")
@overwrite_option
def demos(
    tasks: tuple[str, ...],
    sample: int | None,
    episodes: int,
    optimal: bool,
    transitions: Path | None,
    out: Path,
    seed: int,
    overwrite: bool,
    **spec: Any,
) -> None:
    """Write an expert's demonstrations."""
    from zlib import crc32

    from mtirl_algos._runtime.atomic import claim_unless_different, staged_files
    from mtirl_algos._runtime.progress import progress_bar
    from mtirl_algos.experts.demonstrate import demonstrate, save_demonstrations, save_transitions
    from mtirl_envs.sampling import sample_tasks

    env = make(**spec)
    core, shown = env.unwrapped, {}
    _check_outputs(env, out, transitions)
    drawn = sample_tasks(env, sample or 0, seed=seed)[0]
    chosen = dict.fromkeys([*(core.parse_task(parsed(task)) for task in tasks), *drawn] or core.named_tasks.values())
    with progress_bar("Tasks", len(chosen)) as advance:
        for task in chosen:
            core.set_task(task)
            # A task's episodes do not depend on which other tasks were asked for.
            own_seed = seed << 32 | crc32(core.task_name.encode())
            shown[core.task_name] = demonstrate(env, episodes, own_seed, optimal)
            advance(1)
    with progress_bar("Writing"), staged_files(None if overwrite else claim_unless_different) as stage:
        save_demonstrations(env, shown, stage(out))
        if transitions:
            save_transitions(core, stage(transitions))
    names = f"{len(shown):,} tasks" if sample else "; ".join(shown)
    click.echo(f"Wrote {episodes:,} episodes of each of {names} to {out}.")
    if transitions:
        click.echo(f"Fit them with: mtirl fit {out} --transitions {transitions} --horizon {core.horizon}")


@click.command(cls=ListCommand)
@environment_options
@click.option("--task", help=f"{_TASK_HELP} With a model of several tasks, one of those.")
@click.option("--model", type=MODEL, help="Follow a saved model, not the expert.")
@click.option("--out", type=OUTPUT, help="A .gif, or a .png of the last frame. [default: show a window]")
@overwrite_option
def render(task: str | None, model: Path | None, out: Path | None, seed: int, overwrite: bool, **spec: Any) -> None:
    """Show or save one episode. With --model, ENV_ID may be any registered environment."""
    import numpy as np

    from mtirl_algos._runtime.archive import model_file, saved_kind
    from mtirl_algos._runtime.progress import progress_bar
    from mtirl_algos.evaluation.watch import episode_frames, model_actor, save_frames, show_frames
    from mtirl_algos.experts.demonstrate import expert_actor
    from mtirl_algos.model.loading import load_model
    from mtirl_algos.model.storage import KIND

    env, rng = make(**spec, any_id=bool(model), render_mode="rgb_array"), np.random.default_rng([seed, 1])
    core, kind = env.unwrapped, model and model_file(model).is_file() and saved_kind(model_file(model))
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise click.BadParameter("it has no render mode rgb_array.", param_hint="ENV_ID")
    if model and is_ours(env) and hasattr(core, "layout") and (not kind or kind == KIND):
        fitted = load_model(model)
        name = fitted.tasks[0 if task is None else fitted.task_number(task)]
        act = model_actor(core, fitted, name, rng)
        if name in core.named_tasks:
            core.set_task(name)
        else:
            click.echo(f"{name!r} is no task of the environment, so the return is that of {core.task_name}.", err=True)
    elif model:
        act = _saved_policy(env, model, task)
    else:
        core.set_task(core.task if task is None else parsed(task))
        act = expert_actor(env, rng, optimal=True)
    rewards: list[float] = []
    frames, fps = episode_frames(env, act, seed, rewards), env.metadata.get("render_fps") or 30
    if out:
        with progress_bar("Drawing"):
            save_frames(frames, out, fps, overwrite)
    else:
        show_frames(frames, fps)
    caption = core.caption() if is_ours(env) else [f"step {len(rewards)}", f"return {sum(rewards):.1f}"]
    click.echo(", ".join(caption) + (f". Saved to {out}." if out else ""))


def _saved_policy(env: Any, path: Path, task: str | None) -> Any:
    from mtirl_algos.trainers.airl.checks import layout
    from mtirl_algos.trainers.airl.saving import channels_first, load_policy, saved_tasks

    if tasks := saved_tasks(path):
        task = tasks[0] if task is None else task
        on_task(env, task)
    elif task is not None and is_ours(env):
        env.unwrapped.set_task(parsed(task))
    policy = load_policy(path, task if tasks else None)
    needed = [layout(channels_first(env.observation_space)), layout(env.action_space)]
    if [layout(policy.observation_space), layout(policy.action_space)] != needed:
        found = f"it observes {policy.observation_space} and acts in {policy.action_space}"
        raise click.BadParameter(f"{found}, not this environment.", param_hint="--model")
    return lambda observations: policy.predict(observations, deterministic=True)[0]


@click.command(cls=ListCommand)
@environment_options
@click.option("--task", help=_TASK_HELP)
@click.option("--episodes", type=click.IntRange(1), help="Stop after this many. [default: when the window closes]")
@_transitions
@click.option("--out", type=OUTPUT, help="A new file. [default: one under results/]")
@overwrite_option
def play(
    task: str | None,
    episodes: int | None,
    transitions: Path | None,
    out: Path | None,
    seed: int,
    overwrite: bool,
    **spec: Any,
) -> None:
    """Demonstrate with the arrow keys. In the gridworld, the space bar stays.

    Each episode is saved as it ends, so closing the window, Esc and Ctrl-C lose only the unfinished one.
    """
    from mtirl_algos._runtime.atomic import claim_unless_different, staged_file
    from mtirl_algos.data.episodes import Episode
    from mtirl_algos.experts.demonstrate import save_demonstrations, save_transitions
    from mtirl_envs.rendering.play import play_episodes

    env = make(**spec, render_mode="rgb_array", **({} if task is None else {"task": parsed(task)}))
    suffix = ".csv" if hasattr(env.unwrapped, "layout") else ".npz"
    _check_outputs(env, out or Path("results", f"play{suffix}"), transitions)
    if out and out.exists():
        raise click.BadParameter(f"{out} exists, and may hold someone's episodes. Name a new file.", param_hint="--out")
    if transitions:
        with staged_file(transitions, None if overwrite else claim_unless_different) as scratch:
            save_transitions(env.unwrapped, scratch)
    kept: list[Episode] = []
    path = None

    def save() -> None:
        nonlocal path
        # Another window may have taken the name since the start.
        path = path or (out if out and not out.exists() else new_path("play", suffix))
        with staged_file(path) as scratch:
            save_demonstrations(env, {env.unwrapped.task_name: kept}, scratch)

    with suppress(KeyboardInterrupt), closing(play_episodes(env, seed)) as finished:
        for observations, actions, terminated in islice(finished, episodes):
            kept.append(Episode(observations, actions, terminated))
            save()
            click.echo(f"Episode {len(kept)}: {env.unwrapped.caption()[1]}", err=True)
    if kept:
        # Ctrl-C may have come in the middle of the last save.
        save()
    click.echo(f"Saved {len(kept)} episodes to {path}." if kept else "No episode was finished, so nothing was saved.")
