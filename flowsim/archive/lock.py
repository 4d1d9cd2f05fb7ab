"""One run at a time in a folder, and never in a folder that holds anything else."""

import errno
import os
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from flowsim.archive.durable import finish_publishing
from flowsim.archive.files import FolderFiles, files_under
from flowsim.archive.first_release import RELEASE
from flowsim.archive.first_release.experiments import digest_then
from flowsim.archive.layout import CONFIG, LEASE, LOCK, PLAN, PROVENANCE, RESULTS, WORK, unusable
from flowsim.archive.provenance import Provenance
from flowsim.archive.reader import read_document
from flowsim.codes import Code
from flowsim.config.experiment import Experiment, LoadedConfig
from flowsim.config.study import load_config
from flowsim.errors import ConfigError, Place
from flowsim.records.results import STEPS

LEASE_SECONDS = 300
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, 524)
"""The last is the kernel's own ENOTSUPP, which Cray's DVS lets out."""
_ANOTHER_FOLDER = "name a new or empty folder with `--out`, or leave `--out` away"


def holds_archive(folder: Path, experiment: LoadedConfig) -> bool:
    """True for this experiment's archive, False for no folder or an empty one. Refuses all else."""
    if not os.path.lexists(folder):
        return False
    if not folder.is_dir():
        raise unusable(folder, "this is a file, not a folder", _ANOTHER_FOLDER)
    files = FolderFiles(folder)
    is_empty = all(entry.name == WORK for entry in folder.iterdir())
    if not is_empty and not _is_of(files, experiment):
        if PROVENANCE not in files:
            raise unusable(folder, "the folder holds other files, and is never overwritten", _ANOTHER_FOLDER)
        raise unusable(
            folder,
            "the folder holds another experiment: its config, an input file or flowsim's version differs",
            _ANOTHER_FOLDER,
        )
    for name in files_under(folder):
        if (folder / name).is_symlink():
            raise files.leads_outside(name)
    return not is_empty


def provenance_of(files: FolderFiles) -> Provenance | None:
    """None if it is missing or damaged."""
    try:
        return read_document(files, Provenance, PROVENANCE)
    except ConfigError as error:
        if error.diagnostics[0].code == Code.FORMAT:
            raise
        return None


def _is_of(files: FolderFiles, experiment: LoadedConfig) -> bool:
    if provenance := provenance_of(files):
        stored = provenance.experiment
        return stored == experiment.digest or (
            provenance.release == RELEASE
            and isinstance(experiment, Experiment)
            and stored == digest_then(experiment)
        )
    if RESULTS not in files or not (PLAN in files or STEPS in files):
        return False
    try:
        return load_config(files.path / CONFIG, root=files.path).digest == experiment.digest
    except ConfigError:
        return False


@contextmanager
def locked(folder: Path, experiment: LoadedConfig) -> Iterator[None]:
    """Hold the folder, with any interrupted write ended. Folders made for it go again if they stay empty."""
    holds_archive(folder, experiment)
    with held(folder):
        yield


@contextmanager
def held(folder: Path) -> Iterator[None]:
    made = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    (folder / WORK).mkdir(parents=True, exist_ok=True)
    try:
        with _lock(folder):
            finish_publishing(folder)
            yield
    except Timeout:
        advice = "wait for it to end, or name another folder with `--out`"
        raise ConfigError.of(
            Code.LOCKED, "another run is using this folder", Place(str(folder)), advice
        ) from None
    finally:
        with suppress(OSError):
            for empty in (folder / WORK, *made):
                empty.rmdir()


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    """Raises Timeout if another process holds it."""
    lock = FileLock(path := folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        path.unlink(missing_ok=True)
        with _leased(folder / LEASE):
            yield
        return
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


@contextmanager
def _leased(path: Path) -> Iterator[None]:
    """Where the file system has no locks: a file that names its holder, who keeps touching it."""
    with suppress(FileNotFoundError):
        host, _, process = path.read_text().partition(" ")
        is_dead = host == platform.node() and process.isdecimal() and not psutil.pid_exists(int(process))
        if is_dead or time.time() - path.stat().st_mtime > LEASE_SECONDS:
            path.unlink()
    try:
        with path.open("x") as file:
            file.write(f"{platform.node()} {os.getpid()}")
    except FileExistsError:
        raise Timeout(str(path)) from None
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(LEASE_SECONDS / 10):
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        path.unlink(missing_ok=True)
