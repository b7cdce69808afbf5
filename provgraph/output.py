"""Writing results so that a failure leaves earlier ones intact."""

import glob
import json
import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provgraph.errors import InputError

PathLike = str | os.PathLike[str]

# Ctrl-C, a request to end, and the loss of the terminal.
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]

SCRATCH = ".partial"


@dataclass
class _Changes:
    """What is to happen to files once all of a set are written."""

    scratches: set[Path] = field(default_factory=set)
    whole: dict[Path, Path] = field(default_factory=dict)  # The scratch file of each target.
    obsolete: list[Path] = field(default_factory=list)

    def commit(self) -> None:
        with _uninterrupted():
            # No system replaces several files in one step, but a kill can be made to show.
            last = [*self.whole][-1:] if len(self.whole) > 1 else []
            for path in (*last, *self.obsolete):
                path.unlink(missing_ok=True)
            for path, scratch in self.whole.items():
                scratch.replace(path)
        for folder in {path.parent for path in self.whole}:
            with suppress(OSError):  # Not every system can sync a folder.
                _sync(folder, os.O_RDONLY)


_pending: ContextVar[_Changes | None] = ContextVar("pending", default=None)


@contextmanager
def together() -> Iterator[_Changes]:
    """Hold back the files that the block writes through `replacing`, until all are whole.

    The file written last is absent while the others move into place, so it vouches for them.
    """
    if (changes := _pending.get()) is not None:
        yield changes
        return
    token = _pending.set(changes := _Changes())
    try:
        yield changes
        changes.commit()
    finally:
        _pending.reset(token)
        for scratch in changes.scratches:
            with suppress(OSError):
                scratch.unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` if the block succeeds.

    The new file keeps the permissions of the old one, and a link to it stays a link.
    """
    with together() as changes:
        if Path(path) in changes.scratches:
            yield Path(path)
            return
        require_file(Path(path))
        target = Path(os.path.realpath(path))
        scratch = target.with_name(f"{SCRATCH}-{os.getpid()}-{Path(path).name}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            for leftover in leftovers(target):
                leftover.unlink(missing_ok=True)
            changes.scratches.add(scratch)
            scratch.touch()
            if target.exists():
                shutil.copymode(target, scratch)
            yield scratch
            _sync(scratch, os.O_RDWR)
        except OSError as error:
            if error.errno is None or str(error.filename or scratch) != str(scratch):
                raise
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
        changes.whole[target] = scratch


def write_json(content: Any, path: PathLike) -> None:
    """Write JSON for people to read, replacing `path` only once it is whole."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n")


def leftovers(path: Path) -> list[Path]:
    """Return the scratch files for `path` of processes that were killed."""
    found = []
    for file in path.parent.glob(f"{SCRATCH}-*-{glob.escape(path.name)}"):
        _, pid, name = file.name.split("-", 2)
        if name == path.name and file.is_file() and pid.isdecimal() and _has_ended(int(pid)):
            found.append(file)
    return found


def is_scratch(path: Path) -> bool:
    """Tell whether a file is still being written, or was never finished."""
    return path.name.startswith(f"{SCRATCH}-")


@contextmanager
def handling_stops(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Within the block, pass signals to stop to `handler`, except those ignored as under nohup."""
    # Python runs handlers in its main thread alone, and lets no other set them.
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    numbers = [each for each in numbers if signal.getsignal(each) not in (signal.SIG_IGN, None)]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    received: list[int] = []
    try:
        with handling_stops(lambda number, frame: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


def _has_ended(pid: int) -> bool:
    if os.name != "posix":  # Elsewhere, `kill` has no signal that only asks.
        return False
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def require_folder(out: Path) -> None:
    """Refuse a folder that cannot be made or written to."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: is a file, where a folder is needed for the results")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: is read-only; write the results somewhere else")


def require_file(path: Path) -> None:
    """Refuse a path that a written file cannot, or must not, take the place of."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or pipe"
        raise InputError(f"{path}: is {kind}; give the name of a file to write")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path}: is read-only; write the result somewhere else")
    require_folder(path.parent)


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike]) -> None:
    """Refuse, before any long work, files that cannot be written, are inputs or are named twice."""
    paths = [Path(path) for path in outputs if path is not None]
    protect_inputs(paths, inputs)
    for place, path in enumerate(paths):
        require_file(path)
        if os.path.realpath(path) in map(os.path.realpath, paths[:place]):
            raise InputError(f"{path}: two results cannot go to one file")


def protect_inputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Raise if one of `outputs` is one of `inputs`, under any name."""
    existing = [path for path in map(Path, inputs) if path.exists()]
    for output in map(Path, outputs):
        if output.exists() and any(output.samefile(path) for path in existing):
            raise InputError(f"{output}: is also an input; write the result somewhere else")


def printable(text: str) -> str:
    r"""Spell out control characters, so that text from a log cannot drive a terminal.

    >>> print(printable("ls\x1b[2J\n"))
    ls\x1b[2J\n
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
