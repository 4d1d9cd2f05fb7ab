"""Which files in a folder are flowsim configs, and which configs are the bases of others."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flowsim.archive import layout
from flowsim.circuit.io.sources import Sources
from flowsim.config.schema.keys import steps_of
from flowsim.config.schema.root import Config
from flowsim.config.yaml.document import Document
from flowsim.errors import ConfigError, did_you_mean

_SUFFIXES = (".yaml", ".yml")
_FOREIGN_FOLDERS = ("node_modules", "site-packages")
_FOREIGN_MARKS = frozenset(["pyvenv.cfg", "conda-meta", layout.CRATE, layout.WORK])
"""A folder that holds one of these is an environment or an archive."""

_TOP_KEY = re.compile(r"""^["']?([^\W\d][\w-]*)["']?[ \t]*:""", re.MULTILINE)
_COMMON_KEYS = frozenset(
    [
        "name",
        "description",
        "authors",
        "license",
        "format",
        "seed",
        "device",
        "precision",
        "method",
        "engine",
        "steps",
        "start",
        "summaries",
    ]
)
"""Keys that the files of many other tools have too."""


@dataclass(frozen=True)
class FoundFile:
    """A YAML file, looked at just enough to sort it."""

    path: Path
    is_config: bool
    base: str | None = None
    """The real path of the file that it extends."""

    @classmethod
    def of(cls, path: Path) -> "FoundFile":
        try:
            text = Sources().text(path)
        except ConfigError:
            return cls(path, is_config=True)
        keys = set(_TOP_KEY.findall(text))
        extends = None
        if "circuit" not in keys or "extends" in text:
            try:
                data = Document(text, str(path)).data
            except ConfigError:
                return cls(path, _are_config_keys(keys, has_base=False))
            if isinstance(data, dict):
                keys, extends = set(data), data.get("extends")
                keys |= {"circuit" for step in steps_of(data).values() if "circuit" in step}
        names_a_file = (
            isinstance(extends, str) and extends.lower().endswith(_SUFFIXES) and "\0" not in extends
        )
        base = os.path.realpath(path.parent / str(extends)) if names_a_file else None
        return cls(path, _are_config_keys(keys, has_base=base is not None), base)


def _are_config_keys(keys: set[str], has_base: bool) -> bool:
    """A file with no `circuit` may have mistyped it, inherit it, or be a base that leaves it to others."""
    known = Config.known_keys()
    if "circuit" in keys:
        return True
    if len(keys) > len(known) or any(key not in known and not did_you_mean(key, known) for key in keys):
        return False
    is_mistyped = any(did_you_mean(key, ["circuit"]) for key in keys)
    return has_base or is_mistyped or bool(keys.intersection(known) - _COMMON_KEYS - {"extends"})


def configs_in(folder: Path) -> Iterator[FoundFile]:
    """The configs in a folder and below it, by name. Hidden files and links to folders are passed over."""
    for parent, folders, files in os.walk(folder):
        if _FOREIGN_MARKS.intersection([*folders, *files]) and Path(parent) != folder:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _FOREIGN_FOLDERS)
        for name in sorted(files):
            if name[0] != "." and name.lower().endswith(_SUFFIXES):
                candidate = FoundFile.of(Path(parent, name))
                if candidate.is_config:
                    yield candidate
