"""`--fresh`: a new archive grows inside the old one's work folder, and takes its place once it is whole."""

from contextlib import suppress
from pathlib import Path

from flowsim.archive import durable, layout
from flowsim.archive.crate import listed_hashes
from flowsim.archive.files import FolderFiles
from flowsim.archive.lock import provenance_of
from flowsim.errors import ConfigError
from flowsim.records.results import STEPS


def fresh_root(folder: Path) -> Path:
    return folder / layout.WORK / "fresh"


def replace_with_fresh(folder: Path) -> None:
    root = fresh_root(folder)
    durable.remove_tree(root / layout.WORK)
    stale = _written_files(FolderFiles(folder)) - set(FolderFiles(root).names())
    durable.publish(folder, root, [*filter(layout.stays_inside, stale), layout.JOURNAL])
    for work in (folder / layout.SCRATCH, *folder.glob(f"{STEPS}/*/{layout.WORK}")):
        durable.remove_tree(work)


def _written_files(files: FolderFiles) -> set[str]:
    """What the old run is known to have written. Whatever a user put beside it stays."""
    provenance = provenance_of(files)
    names = set(provenance.sources if provenance else ())
    with suppress(ConfigError, ValueError):
        names.update(listed_hashes(files.read(layout.CRATE)))
    return names
