"""Writing files whole or not at all, and never over someone else's."""

import filecmp
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mtirl_algos._runtime.keywords import keyword
from mtirl_envs.errors import InputError, listing

PathLike = str | os.PathLike[str]
# Is told the new file for each path, raises if one may not be replaced, and returns earlier files that must go too.
Claim = Callable[[Mapping[Path, Path]], list[Path]]
_LOCK, _LOCK_SECONDS = ".mtirl.lock", 60
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]


def check_writable(path: PathLike, *, folder: bool = False) -> None:
    """Fail now, and not after the work, if a file or a folder cannot be written at `path`."""
    path = Path(path)
    if path.exists() and path.is_dir() != folder:
        raise InputError(
            f"{path} is a {'file, not a folder' if folder else 'folder, not a file'}. Choose another path."
        )
    home = next(place for place in (path.absolute() / "_" if folder else path.absolute()).parents if place.exists())
    if not home.is_dir() or not os.access(home, os.W_OK):
        raise InputError(f"Cannot write {path}: {home} is not a writable folder. Choose another path.")


def has_content(path: Path) -> bool:
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def refuse_to_replace(paths: Iterable[Path], why: str = "mtirl did not write, or that changed since") -> None:
    """Raise if any of `paths` holds something."""
    if taken := [path for path in paths if has_content(path)]:
        raise InputError(
            f"This would replace {listing(taken)}, which {why}. Choose another path, or give {keyword('overwrite')}."
        )


def claim_unless_different(staged: Mapping[Path, Path]) -> list[Path]:
    """A `Claim` for files that bear no mark of ours: one may only be replaced by its equal."""
    different = (path for path, new in staged.items() if not (path.is_file() and filecmp.cmp(path, new, shallow=False)))
    refuse_to_replace(different, "holds something else")
    return []


@contextmanager
def staged_files(claim: Claim | None = None) -> Iterator[Callable[[PathLike], Path]]:
    """Yield a function from a path to the scratch path to write. If the block succeeds, all move into place or none.

    Other writers to the same folders wait, so that what `claim` finds still holds when the files move.
    """
    from filelock import SoftFileLock, Timeout

    staged: dict[Path, Path] = {}
    scratch: dict[Path, Path] = {}
    with ExitStack() as stack:

        def stage(path: PathLike) -> Path:
            path = Path(path)
            check_writable(path)
            if (folder := path.parent.resolve()) not in scratch:
                folder.mkdir(parents=True, exist_ok=True)
                scratch[folder] = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".partial-", dir=folder)))
            return staged.setdefault(path, scratch[folder] / path.name)

        yield stage
        for folder in sorted(scratch) if claim or len(staged) > 1 else ():
            try:
                stack.enter_context(SoftFileLock(folder / _LOCK, _LOCK_SECONDS))
            except Timeout:
                raise InputError(f"Another run is writing to {folder}. If none is, delete {_LOCK} there.") from None
        outdated = claim(staged) if claim else []
        with _signals_held(), stack.pop_all():
            _swap(staged, outdated)


@contextmanager
def staged_file(path: PathLike, claim: Claim | None = None) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    with staged_files(claim) as stage:
        yield stage(path)


def _swap(staged: Mapping[Path, Path], outdated: Iterable[Path]) -> None:
    """All old files leave before any new one arrives, so that even a killed process leaves no mixture.

    The first of `staged` is the last to leave and the first to arrive, so it can vouch for the others.
    """
    if len(leaving := list(dict.fromkeys([*staged, *outdated]))) == 1:
        staged[leaving[0]].replace(leaving[0])
        return
    old = [path for path in reversed(leaving) if os.path.lexists(path)]
    aside = {folder: Path(tempfile.mkdtemp(prefix=".replaced-", dir=folder)) for folder in {p.parent for p in old}}
    try:
        for path in old:
            path.replace(aside[path.parent] / path.name)
        for path, new in staged.items():
            new.replace(path)
    except BaseException:
        for path, new in staged.items():
            if not new.exists():
                path.unlink()
        for path in reversed(old):
            if os.path.lexists(kept := aside[path.parent] / path.name):
                shutil.move(kept, path)
        for folder in aside.values():
            folder.rmdir()
        raise
    for folder in aside.values():
        shutil.rmtree(folder)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Let Ctrl-C and requests to stop take effect only after the block. Python gives them to the main thread alone."""
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
    caught: list[int] = []
    with ExitStack() as stack:
        stack.callback(lambda: signal.raise_signal(caught[0]) if caught else None)
        for number in filter(lambda number: signal.getsignal(number) is not None, numbers):
            stack.callback(signal.signal, number, signal.signal(number, lambda number, frame: caught.append(number)))
        yield
