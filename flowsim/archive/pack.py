"""An archive as one zip file."""

import stat
import zipfile
from pathlib import Path

from flowsim.archive.crate import listed_hashes
from flowsim.archive.durable import replacing
from flowsim.archive.files import UNPACKED_ALLOWANCE, UNPACKED_RATIO, Files
from flowsim.archive.layout import CRATE, refuse_foreign, refuse_inside
from flowsim.archive.verify import BLANK_COMMENT, has_zip_seal, seal_zip, verify


def pack(files: Files, target: Path, force: bool = False) -> list[str]:
    """Zip the files that the crate lists, and return the names of any others, which are left out.

    The same archive always gives the same bytes.
    """
    refuse_inside(files.path, target)
    if not force:
        refuse_foreign(target, has_zip_seal, "a zip that flowsim packed")
    verify(files, allow_extra=True)
    names = {CRATE, *listed_hashes(files.read(CRATE))}
    with replacing(target) as draft:
        # Amplitudes hardly shrink, and deflating them is slow.
        stored = {
            name
            for name in names
            if name.endswith((".npy", ".npz")) and files.size(name) > UNPACKED_ALLOWANCE
        }
        while more := _one_to_store(_write_zip(files, sorted(names), stored, draft), stored):
            stored.add(more)
        seal_zip(draft)
    return [name for name in files.names() if name not in names]


def _write_zip(files: Files, names: list[str], stored: set[str], path: Path) -> list[zipfile.ZipInfo]:
    with zipfile.ZipFile(path, "w") as packed:
        packed.comment = BLANK_COMMENT
        for name in names:
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            member.file_size = files.size(name)
            member.compress_type = zipfile.ZIP_STORED if name in stored else zipfile.ZIP_DEFLATED
            with packed.open(member, "w") as stream:
                stream.writelines(files.chunks(name))
        return packed.infolist()


def _one_to_store(members: list[zipfile.ZipInfo], stored: set[str]) -> str | None:
    """Readers refuse a zip that swells too much. This is the least file that, undeflated, prevents it."""
    unpacked, packed = sum(one.file_size for one in members), sum(one.compress_size for one in members)
    lacking = (unpacked - UNPACKED_ALLOWANCE) / UNPACKED_RATIO - packed
    if lacking <= 0:
        return None
    gains = sorted(
        (one.file_size - one.compress_size, one.filename) for one in members if one.filename not in stored
    )
    return next((name for gain, name in gains if gain >= lacking), gains[-1][1])
