"""Writes that survive a crash.

Files are written aside, in a stage. One rename marks the stage as whole; from then on its files move into
place, and whoever next holds the folder's lock ends a move that was cut short. `results.json` moves last,
so an archive says `complete` only when everything else is there.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flowsim.archive.files import files_under
from flowsim.archive.layout import PROVENANCE, RESULTS, WORK
from flowsim.codes import Code
from flowsim.errors import Place, RunError

_STAGE = f"{WORK}/stage"
_READY = f"{WORK}/ready"
_REMOVED = ".removed"
"""In a stage, an empty file for each file that is to go."""


@contextmanager
def writing_to(path: Path, help: str = "free some space or name another place") -> Iterator[None]:
    """Turn the operating system's refusal into a message."""
    try:
        yield
    except OSError as error:
        message = f"cannot write here: {error.strerror or error}"
        raise RunError.of(Code.DISK, message, Place(str(path)), help) from error


def write_file(path: Path, chunks: Iterable[bytes]) -> str:
    """Write a file through to the disk, and return its SHA-256."""
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            digest.update(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes `path`'s place only once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            move(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename a file that may not be on the disk yet."""
    with source.open("r+b") as file:
        os.fsync(file.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    """Put a folder's names on the disk, where the file system offers that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_tree(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


@contextmanager
def staging(root: Path) -> Iterator[Path]:
    """An empty folder for `publish`. Whatever is left of it is removed, which matters on a full disk."""
    stage = root / _STAGE
    remove_tree(stage)
    stage.mkdir(parents=True)
    try:
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def publish(root: Path, stage: Path, removed: Iterable[str]) -> None:
    """Put all of the stage's files in place and delete `removed`, or do neither."""
    for name in removed:
        write_file(stage / _REMOVED / name, [])
    for folder, _, _ in os.walk(stage):
        sync_folder(Path(folder))
    stage.replace(root / _READY)
    sync_folder(root / WORK)
    finish_publishing(root)


def is_publishing(root: Path) -> bool:
    return (root / _READY).is_dir()


def finish_publishing(root: Path) -> None:
    if not is_publishing(root):
        return
    ready = root / _READY
    for name in files_under(ready / _REMOVED):
        (root / name).unlink(missing_ok=True)
    remove_tree(ready / _REMOVED)
    # The provenance goes first, as it tells whose folder this is.
    names = sorted(files_under(ready), key=lambda name: (name == RESULTS, name != PROVENANCE))
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (ready / name).replace(root / name)
    for folder in {(root / name).parent for name in names}:
        sync_folder(folder)
    remove_tree(ready)
