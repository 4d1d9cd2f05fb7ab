"""Takes finished points over from earlier runs, and keeps those runs from being overwritten."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from flowsim.archive import layout
from flowsim.archive.files import FolderFiles
from flowsim.archive.lock import held, provenance_of
from flowsim.archive.reader import Archive, recorded_choices
from flowsim.archive.writer import ArchiveWriter
from flowsim.config.experiment import Experiment, LoadedConfig
from flowsim.config.point_keys import KEY_BYTES
from flowsim.errors import ConfigError
from flowsim.records.plan import Choices, Plans
from flowsim.records.results import PointResult

_SUFFIX = rf"-[0-9a-f]{{{layout.HASH_DIGITS}}}"


def holds_earlier(folder: Path, config: LoadedConfig) -> str | None:
    """The digest of the folder's archive, if that is of an earlier form of this config and can be moved."""
    provenance = provenance_of(FolderFiles(folder)) if folder.is_dir() and not folder.is_symlink() else None
    if not provenance or provenance.family != config.family or provenance.experiment == config.digest:
        return None
    in_use = (Path.cwd(), *(file.path for file in (*config.written, *config.inputs.values())))
    is_in_use = any(path.resolve().is_relative_to(folder.resolve()) for path in in_use)
    return (
        provenance.experiment
        if re.fullmatch("[0-9a-f]{64}", provenance.experiment) and not is_in_use
        else None
    )


def set_aside(folder: Path, config: LoadedConfig) -> Path | None:
    """Renames such a folder, and gives its new place."""
    if not (digest := holds_earlier(folder, config)):
        return None
    stem = f"{folder.name}-{digest[: layout.HASH_DIGITS]}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    target = next(path for path in map(folder.with_name, names) if not path.exists())
    with held(folder):
        folder.rename(target)
    for name in (layout.LOCK, layout.LEASE):
        (target / name).unlink(missing_ok=True)
    with suppress(OSError):
        (target / layout.WORK).rmdir()
    return target


def earlier_runs(folder: Path, is_default: bool) -> list[Path]:
    """Those beside it that have its name and a hash, the newest first."""
    stem = re.sub(f"{_SUFFIX}(-shard-.*)?$", "", folder.name) if is_default else folder.name
    pattern = re.compile(f"{re.escape(stem)}{_SUFFIX}(-.*)?")
    with suppress(OSError):
        found = [path for path in folder.parent.iterdir() if pattern.fullmatch(path.name) and path != folder]
        return sorted(found, key=lambda path: -path.stat().st_mtime)
    return []


def reuse(
    writer: ArchiveWriter, experiment: Experiment, plans: Plans, wanted: Iterable[int], donors: Sequence[Path]
) -> dict[Path, int]:
    """Says how many points each donor gave. One that is damaged gives none."""
    pending: dict[bytes, list[int]] = defaultdict(list)
    for index in wanted if donors else ():
        pending[experiment.keys[index * KEY_BYTES : (index + 1) * KEY_BYTES].hex().encode()].append(index)
    taken = {}
    for path in donors:
        before = len(writer.points.finished)
        with suppress(ConfigError):
            provenance = provenance_of(FolderFiles(path))
            if pending and provenance and provenance.family == experiment.family:
                _take(writer, experiment, plans, pending, Archive(path, streaming=True))
        if count := len(writer.points.finished) - before:
            taken[path] = count
    return taken


def _take(
    writer: ArchiveWriter,
    experiment: Experiment,
    plans: Plans,
    pending: dict[bytes, list[int]],
    donor: Archive,
) -> None:
    keys, points, finished = donor.read(layout.KEYS).split(), experiment.points, writer.points.finished
    if pending.keys().isdisjoint(keys) or donor.damage():
        return
    choices, before = recorded_choices(donor), len(finished)
    for point in donor.points:
        is_sound = point.status == "ok" and point.index in choices and point.index < len(keys)
        for index in pending.get(keys[point.index], ()) if is_sound else ():
            previous, plan = points.like(index).previous, plans.models[plans.owners[index]]
            is_due = index not in finished and (previous is None or previous in finished)
            if (
                is_due
                and point.settings == points.settings(index)
                and _is_alike(point, choices[point.index], plan.choices)
            ):
                writer.take_over(donor, point, index)
    for environment in donor.provenance.environments() if len(finished) > before else ():
        writer.also_in(environment)


def _is_alike(point: PointResult, then: Choices, now: Choices) -> bool:
    """A budget may have chosen another method or cap. A cap counts only where it cut something."""
    is_cut = any(output.accuracy == "truncated" for output in point.outputs.values())
    blanks = {"device": None} | ({} if is_cut else {"options": ()})
    return then.without(**blanks) == now.without(**blanks)
