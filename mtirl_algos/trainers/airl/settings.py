"""Settings of the adversarial trainers."""

from dataclasses import dataclass
from typing import Any

from mtirl_envs.errors import InputError, check_choice, check_count, check_number

MAX_ROWS = 10_000_000  # in a round, a batch or the replay
MAX_WIDTH, MAX_LAYERS, MAX_CONTEXT = 4096, 16, 256


@dataclass(frozen=True)
class AIRLSettings:
    """How one task is learned. The PPO settings apply only to the generator that the trainer builds itself.

    Args:
        reward: ``"state"`` is g(s), and ``"state-action"`` is g(s, a). Both are trained with a shaping term.
        hidden: layer widths of every network that the trainer builds.
        horizon: episodes are cut or padded to this length. By default the longest demonstration's, tripled if it
            terminates.
        demo_batch_size: steps of each side in a discriminator update, drawn with replacement.
        n_disc_updates_per_round: discriminator updates after each generator update.
        disc_learning_rate: Adam's step size for the discriminator.
        gradient_penalty: weight of the squared slope of the discriminator's logit, along scaled Box observations.
        shaping_penalty: weight of a penalty on the shaping potential's square, which keeps structure in the reward.
        stalling_weight: weight of synthetic negatives that follow a demonstration part of the way, so that later
            steps pay more than earlier ones.
        stopping_weight: weight of synthetic negatives that end where the generator only passed through, so that
            endings unlike the demonstrated ones pay little.
        gen_replay_buffer_capacity: the generator's latest steps, from which negatives are drawn.
        explorer_share: the share of a `train` call, and of the negatives, that goes to a second PPO, which starts from
            nothing. It shrinks below 8 demonstrations, and without cloning the generator gets every step.
        cloning_updates: behavioural-cloning updates with which an untrained generator starts.
        anchoring: further cloning updates after every 4,096 of the generator's steps, as a share of `cloning_updates`.
            It shrinks below 8 demonstrations, to nothing for one.
        anneal: the last fraction of the generator's rounds, over which its learning rate falls to zero.
        reward_scale: an on-policy generator sees rewards times this, which keeps its values near 1.
        threads: Torch and BLAS threads while training. Small networks gain nothing from more, and sums depend on the
            number.
        n_envs: for PPO, copies of the environment, when the trainer is given a function that makes one.
        n_steps: for PPO, steps of each copy in a round.
        batch_size: for PPO, steps in a minibatch.
        n_epochs: for PPO, passes over each round's steps.
        learning_rate: for PPO, Adam's step size.
        action_noise: for PPO, the first standard deviation of a Box action, as a fraction of half its range.
        discount: for PPO, γ. The reward always takes its generator's γ.

    Raises:
        InputError: if a value is out of range.
    """

    reward: str = "state"
    hidden: tuple[int, ...] = (64, 64)
    horizon: int | None = None

    demo_batch_size: int = 256
    n_disc_updates_per_round: int = 8
    disc_learning_rate: float = 3e-3
    gradient_penalty: float = 0.03
    shaping_penalty: float = 1.0
    stalling_weight: float = 0.5
    stopping_weight: float = 0.1
    gen_replay_buffer_capacity: int = 200_000

    explorer_share: float = 0.8
    cloning_updates: int = 1000
    anchoring: float = 0.064
    anneal: float = 0.5
    reward_scale: float = 0.03
    threads: int = 1

    n_envs: int = 64
    n_steps: int = 64
    batch_size: int = 1024
    n_epochs: int = 4
    learning_rate: float = 2e-3
    action_noise: float = 0.5
    discount: float = 0.99

    def __post_init__(self) -> None:
        check_choice("reward", self.reward, ["state", "state-action"])
        object.__setattr__(self, "hidden", check_widths(self.hidden))
        if self.horizon is not None:
            check_count("horizon", self.horizon, 1, MAX_ROWS)
        for name in (
            "demo_batch_size",
            "n_disc_updates_per_round",
            "gen_replay_buffer_capacity",
            "n_steps",
            "n_epochs",
        ):
            check_count(name, getattr(self, name), 1, MAX_ROWS)
        check_count("n_envs", self.n_envs, 1, 10_000)
        check_count("threads", self.threads, 1, 1024)
        check_count("batch_size", self.batch_size, 2, MAX_ROWS)
        check_count("n_envs × n_steps", self.n_envs * self.n_steps, 2, MAX_ROWS)
        check_count("cloning_updates", self.cloning_updates, 0, MAX_ROWS)
        for name in ("gradient_penalty", "shaping_penalty", "stalling_weight", "stopping_weight", "reward_scale"):
            check_number(name, getattr(self, name), 0)
        for name in ("anchoring", "anneal", "disc_learning_rate", "learning_rate"):
            check_number(name, getattr(self, name), 0, 1)
        check_number("explorer_share", self.explorer_share, 0, 0.99)
        check_number("action_noise", self.action_noise, 1e-3, 10)
        check_number("discount", self.discount, 0, 0.99999)


@dataclass(frozen=True)
class ReptileSettings:
    """Reptile's outer loop.

    Args:
        inner_rounds: N: rounds of AIRL in a visit to a task.
        step_size: α in φ ← φ + α(θ − φ).
        schedule: ``"linear"`` lowers α toward zero over a `train` call, and ``"constant"`` keeps it.
        generator: ``"per-task"``; ``"shared"``, one for all tasks; or ``"random"``, an untrained one that stays so.

    Raises:
        InputError: if a value is out of range.
    """

    inner_rounds: int = 4
    step_size: float = 0.5
    schedule: str = "linear"
    generator: str = "per-task"

    def __post_init__(self) -> None:
        check_count("inner_rounds", self.inner_rounds)
        check_number("step_size", self.step_size, 0, 1)
        check_choice("schedule", self.schedule, ["linear", "constant"])
        check_choice("generator", self.generator, ["per-task", "shared", "random"])


@dataclass(frozen=True)
class PriorSettings:
    """How far `SharedAIRL` lets a new task stray from the nearest source.

    Args:
        worth: how many of the new task's demonstrations a source counts as, if it explains them perfectly.
        task_spread: a head's standard deviation toward the other sources' heads, as a fraction of their distance.
        head_spread: its standard deviation in every other direction.
        feature_spread: the standard deviation of each weight of the shared features.

    Raises:
        InputError: if a value is out of range.
    """

    worth: float = 1.0
    task_spread: float = 0.5
    head_spread: float = 0.3
    feature_spread: float = 0.3

    def __post_init__(self) -> None:
        for name in ("worth", "task_spread", "head_spread", "feature_spread"):
            check_number(name, getattr(self, name), 1e-3, 1e3)


@dataclass(frozen=True)
class ContextSettings:
    """How `ContextAIRL` tells tasks apart.

    Args:
        size: the numbers in a context. Those that the tasks do not need go unused.
        encoder_updates: cloning updates of the encoder and the policy together, before any environment step.
        compression: β, the weight of the context's KL divergence from N(0, I), against one action's cloning loss.
        mismatch_weight: weight of negatives that are demonstrated steps under another task's context.
        slope_limit: the reward's slope along scaled inputs is penalised heavily beyond this, so that it falls evenly
            with the distance from what a task is after, and does not trace the route. It is for two real observations,
            and grows with the square root of their number. None sets no limit.

    Raises:
        InputError: if a value is out of range.
    """

    size: int = 4
    encoder_updates: int = 3000
    compression: float = 0.002
    mismatch_weight: float = 0.5
    slope_limit: float | None = 0.7

    def __post_init__(self) -> None:
        check_count("size", self.size, 1, MAX_CONTEXT)
        check_count("encoder_updates", self.encoder_updates, 1, MAX_ROWS)
        check_number("compression", self.compression, 0)
        check_number("mismatch_weight", self.mismatch_weight, 0, 100)
        if self.slope_limit is not None:
            check_number("slope_limit", self.slope_limit, 1e-3)


def check_widths(widths: Any) -> tuple[int, ...]:
    if not isinstance(widths, list | tuple) or len(widths) > MAX_LAYERS:
        raise InputError(f"hidden must list the widths of at most {MAX_LAYERS} layers, like (64, 64), not {widths!r}.")
    return tuple(check_count("A layer's width", width, 1, MAX_WIDTH) for width in widths)


def check_settings(name: str, settings: Any, kind: type) -> Any:
    """Return `settings`, or the defaults of `kind` for None."""
    if settings is not None and not isinstance(settings, kind):
        raise InputError(f"{name} must be made with {kind.__name__}(...), not {settings!r}.")
    return settings or kind()
