"""An archive as one zip file."""

import stat
import zipfile
from pathlib import Path

from flowsim.archive.crate import listed_hashes
from flowsim.archive.durable import replacing
from flowsim.archive.files import UNPACKED_ALLOWANCE, Files
from flowsim.archive.layout import CRATE, refuse_inside
from flowsim.archive.verify import verify
from flowsim.archive.zip_seal import BLANK_COMMENT, seal_zip


def pack(files: Files, target: Path) -> list[str]:
    """Zip the files that the crate lists, and return the names of any others, which are left out.

    The same archive always gives the same bytes.
    """
    refuse_inside(files.path, target)
    verify(files.path, allow_extra=True)
    names = {CRATE, *listed_hashes(files.read(CRATE))}
    with replacing(target) as draft:
        _write_zip(files, sorted(names), draft)
        seal_zip(draft)
    return [name for name in files.names() if name not in names]


def _write_zip(files: Files, names: list[str], path: Path) -> None:
    # Deflating no more than the allowance keeps the zip within the limit that its readers hold it to.
    room = UNPACKED_ALLOWANCE
    with zipfile.ZipFile(path, "w") as packed:
        packed.comment = BLANK_COMMENT
        for name in names:
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            member.file_size = files.size(name)
            if member.file_size <= room:
                room -= member.file_size
                member.compress_type = zipfile.ZIP_DEFLATED
            with packed.open(member, "w") as stream:
                stream.writelines(files.chunks(name))
