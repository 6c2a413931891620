"""The loop that every adversarial trainer runs: seeded rounds, with a progress bar and checkpoints."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch as th
from torch.distributions import Distribution

from mtirl_algos._runtime.archive import model_file
from mtirl_algos._runtime.atomic import PathLike, check_writable
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos._runtime.threads import blas_threads
from mtirl_algos.trainers.airl.identity import text_digest
from mtirl_algos.trainers.airl.settings import AIRLSettings
from mtirl_algos.trainers.airl.state_file import read_state, write_state
from mtirl_envs.errors import InputError, check_count, listing


class RoundTrainer(ABC):
    """A trainer whose whole state between rounds is `state_dict`, so that it can stop and resume at any of them."""

    kind: str
    settings: AIRLSettings
    rng: np.random.Generator

    def _seed(self, rng: np.random.Generator | None) -> None:
        """Take one draw from `rng`, so that what its owner does with it later changes nothing here.

        Without one, the seed comes from torch's global generator, which is what seeds imitation's trainers.
        """
        if rng is not None and not isinstance(rng, np.random.Generator):
            raise InputError(f"rng must be a NumPy Generator, such as np.random.default_rng(0), not {rng!r}.")
        self._given_seed = None if rng is None else int(rng.integers(2**63))
        self.rng = np.random.default_rng(int(th.randint(2**62, ())) if rng is None else self._given_seed)

    @property
    @abstractmethod
    def round_timesteps(self) -> int:
        """The environment steps in one round."""

    @abstractmethod
    def run_round(self, number: int, n_rounds: int) -> None:
        """Train for one of a `train` call's rounds."""

    @abstractmethod
    def dump_logs(self) -> object:
        """Write what was logged since the last round."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Everything that training changes, as arrays and plain values. They are not copies."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over `state`, which the caller must not use again."""

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """What a checkpoint must have been made with: values with a stable ``repr``, by what a message calls them."""

    @abstractmethod
    def _first_identity(self, all_terminal: bool) -> list[Any]:
        """The same, as a checkpoint of format version 1 has it, which may have taken cut episodes as `all_terminal`."""

    @abstractmethod
    def check_reward(self) -> Any:
        """Whether what has been learned can be trusted."""

    def _blueprint(self) -> dict[str, Any]:
        """What `load_policy` and `load_reward` need to know."""
        return {}

    def train(
        self,
        total_timesteps: int,
        callback: Callable[[int], None] | None = None,
        *,
        checkpoint: PathLike | None = None,
        checkpoint_every: int = 10,
        progress: bool = True,
    ) -> Any:
        """Train for as many whole rounds as fit into `total_timesteps`.

        Args:
            total_timesteps: environment steps. A meta-learner's are for all tasks together.
            callback: called with each round's number when it ends, before its logs are written.
            checkpoint: a folder to save to. If it holds a checkpoint of this same call, training resumes from there.
            checkpoint_every: the rounds between saves. The last round is always saved.
            progress: show a bar, if standard error is a terminal.

        Returns:
            What `check_reward` then finds: a `RewardCheck`, or for `ReptileAIRL` and `SharedAIRL` one for each task.

        Raises:
            InputError: if the steps do not cover one round, or `checkpoint` holds another run.
        """
        name = "total_timesteps, which must cover one round,"
        n_rounds = check_count(name, whole(total_timesteps), self.round_timesteps) // self.round_timesteps
        check_count("checkpoint_every", checkpoint_every)
        first, run = 0, {}
        if checkpoint is not None:
            identity = {"length": n_rounds, "seed": self._given_seed, **self._identity()}
            run = {name: text_digest(part) for name, part in identity.items()}
            first = self._resume(checkpoint, run, n_rounds)
        if first == 0:
            self._begin()
        with progress_bar(type(self).__name__, n_rounds * self.round_timesteps, progress) as advance:
            advance(first * self.round_timesteps)
            for number in range(first, n_rounds):
                self.run_round(number, n_rounds)
                if checkpoint is not None and ((number + 1) % checkpoint_every == 0 or number + 1 == n_rounds):
                    self._save(checkpoint, run=run, rounds=number + 1)
                if callback is not None:
                    callback(number)
                self.dump_logs()
                advance(self.round_timesteps)
        return self.check_reward()

    def _begin(self) -> None:  # noqa: B027
        """Prepare for a `train` call that is not a resumption."""

    def _resume(self, folder: PathLike, run: dict[str, str], n_rounds: int) -> int:
        check_writable(model_file(folder))
        if not model_file(folder).exists():
            return 0
        header, state = read_state(folder, self.kind)
        if isinstance(saved := header.get("run"), dict):
            cause = listing(name for name in run if saved.get(name) != run[name])
        else:
            old = [text_digest([n_rounds, self._given_seed, *self._first_identity(one)]) for one in (False, True)]
            cause = "" if saved in old else "demonstrations, settings, seed, length or meta-learner"
        if cause:
            raise InputError(
                f"{folder} holds another run, which differs in its {cause}. Give a new folder. To go on from that "
                "model, call load() first."
            )
        self._restore(folder, state)
        return check_count(f"{folder}: the number of rounds", header.get("rounds"))

    def save(self, folder: PathLike) -> None:
        """Write ``folder/model.npz``, whole or not at all. It holds no pickle.

        Args:
            folder: where to write. An earlier model there is replaced.

        Raises:
            InputError: if it cannot be written, or its ``model.npz`` is another kind of file.
        """
        check_writable(model_file(folder))
        self._save(folder)

    def _save(self, folder: PathLike, **position: Any) -> None:
        write_state(folder, self.kind, self._blueprint() | position, self.state_dict())

    def load(self, folder: PathLike) -> None:
        """Take the state that `save` or a checkpoint wrote, into a trainer that was constructed the same way.

        Args:
            folder: where it was written.

        Raises:
            InputError: if there is no such state, or it does not fit. The trainer then stays as it was.
        """
        self._restore(folder, read_state(folder, self.kind)[1])

    def _restore(self, folder: PathLike, state: dict[str, Any]) -> None:
        before = copy.deepcopy(self.state_dict())
        try:
            self.load_state_dict(state)
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            self.load_state_dict(before)
            raise InputError(
                f"{folder} does not fit this trainer. Construct it with the same tasks, spaces and settings. ({error})"
            ) from error

    def _seeded(self) -> AbstractContextManager[None]:
        return seeded(self.rng, self.settings.threads)


@contextmanager
def seeded(rng: np.random.Generator, n_threads: int) -> Iterator[None]:
    """Stable-Baselines3 draws from the global generators. Seed those from `rng`, and put them back afterwards."""
    seed, threads = int(rng.integers(2**32)), th.get_num_threads()
    numpy_state, validating = np.random.get_state(), Distribution._validate_args  # noqa: NPY002
    devices = range(th.cuda.device_count()) if th.cuda.is_initialized() else []
    with th.random.fork_rng(devices=devices), blas_threads(n_threads):
        (th.manual_seed if th.cuda.is_initialized() else th.default_generator.manual_seed)(seed)
        np.random.seed(seed)  # noqa: NPY002
        th.set_num_threads(n_threads)
        # Checking every distribution's arguments costs about as much as a small network does.
        Distribution.set_default_validate_args(False)
        try:
            yield
        finally:
            Distribution.set_default_validate_args(validating)
            th.set_num_threads(threads)
            np.random.set_state(numpy_state)  # noqa: NPY002


def whole(number: Any) -> Any:
    """People write step counts as 2e5."""
    return int(number) if isinstance(number, float) and number.is_integer() else number
