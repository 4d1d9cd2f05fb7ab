"""The names in an archive, which are POSIX paths from its root."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

CONFIG = "config.yaml"
PLAN = "plan.json"
RESULTS = "results.json"
TABLE = "results.csv"
CHECKS = "checks.json"
PROVENANCE = "provenance.json"
KEYS = "keys.txt"
CRATE = "ro-crate-metadata.json"

WORK = ".flowsim"
"""The folder of a run that has not ended: its lock, its journal, and files not yet in place."""
LOCK, LEASE = f"{WORK}/lock", f"{WORK}/lease"
JOURNAL = f"{WORK}/points.jsonl"
SCRATCH = f"{WORK}/scratch"
NOTES = f"{WORK}/notes"
"""Partial results of points that have not ended."""

HASH_DIGITS = 12
_NAME_CHARACTERS = 60


def trace_name(point: int) -> str:
    return f"traces/point-{point}.jsonl"


def default_folder(name: str, digest: str) -> Path:
    """
    >>> default_folder("../my run", "0123456789abcdef").as_posix()
    'runs/my-run-0123456789ab'
    """
    stem = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:_NAME_CHARACTERS]
    return Path("runs", f"{stem or 'run'}-{digest[:HASH_DIGITS]}")


def stays_inside(name: str) -> bool:
    r"""Whether a name leads to a file under the root, on every operating system.

    >>> [stays_inside(name) for name in ("arrays/a.npy", "../a", "/etc/a", "C:a", "a\\..\\b")]
    [True, False, False, False, False]
    """
    if re.search(r"^[A-Za-z]:|[\\\0]", name):
        return False
    return all(part not in ("", ".", "..") for part in name.split("/"))


def unusable(archive: Path, cause: str, help: str = "") -> ConfigError:
    """The error for a folder or zip file that cannot serve as an archive."""
    return ConfigError.of(Code.ARCHIVE, cause, Place(str(archive)), help)


def refuse_inside(archive: Path, target: Path) -> None:
    """Keep what is made from an archive from spoiling it."""
    if target.resolve().is_relative_to(archive.resolve()):
        raise unusable(target, "writing here would change the archive itself", "name a place outside it")


def refuse_foreign(
    target: Path, is_own: Callable[[Path], bool], kind: str, elsewhere: str = "name another file with `-o`"
) -> None:
    """Keep a file that flowsim did not write from being replaced."""
    if os.path.lexists(target) and not (target.is_file() and (not target.stat().st_size or is_own(target))):
        message = f"this exists already, and is not {kind}, so nothing was written"
        help = f"{elsewhere}, or replace this one with `--force`"
        raise ConfigError.of(Code.USAGE, message, Place(str(target)), help)
