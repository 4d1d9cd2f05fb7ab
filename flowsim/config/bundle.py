"""An experiment as files that load again from any folder."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowsim.circuit.io.sources import InputFile
from flowsim.config.yaml.data import replaced, to_yaml
from flowsim.config.yaml.document import At
from flowsim.version import VERSION

INPUTS = "inputs"
DESCRIPTIVE_KEYS = ("name", "description", "authors", "license")


@dataclass(frozen=True, eq=False)
class Bundle:
    """A resolved config, and the files that it names by paths under `inputs/`."""

    config: Mapping[str, Any]
    files: Mapping[str, InputFile]

    @property
    def text(self) -> str:
        """The config as YAML."""
        return to_yaml(self.config)


class Inputs:
    """Gives each file that a config names its place in the bundle."""

    def __init__(self, home: Path, fixed: Mapping[Path, str] | None = None) -> None:
        """`fixed` has the names of files that another step wrote."""
        self.files: dict[str, InputFile] = {}
        self._fixed = fixed or {}
        self._home = _normal(home.absolute())
        self.named: dict[At, tuple[str, Sequence[InputFile]]] = {}
        self._by_folded_name: dict[str, InputFile] = {}

    def add(self, origins: Iterable[At], files: Sequence[InputFile]) -> str:
        """The name of the first file. The others, which it includes, keep their places relative to it."""
        for base, folder in self._layouts(files):
            names = [(folder / _normal(file.path).relative_to(base)).as_posix() for file in files]
            names = [self._fixed.get(file.path, name) for file, name in zip(files, names, strict=True)]
            if all(map(self._is_free, names, files)):
                break
        for name, file in zip(names, files, strict=True):
            self.files[name] = self._by_folded_name[name.lower()] = file
        self.named.update(dict.fromkeys(origins, (names[0], files)))
        return names[0]

    def _is_free(self, name: str, file: InputFile) -> bool:
        return self._by_folded_name.get(name.lower(), file).sha256 == file.sha256

    def _layouts(self, files: Sequence[InputFile]) -> Iterable[tuple[Path, Path]]:
        """Pairs of a folder on disk and its place in the bundle. No folder above the config's is named."""
        main = files[0].path.parent
        # An include may climb through folders that hold none of the files.
        folders = [main, *(step for file in files for step in file.path.parents if step.is_relative_to(main))]
        top = Path(
            os.path.commonpath([_normal(path) for path in (*folders, *(f.path.parent for f in files))])
        )
        bases = [base for base in (self._home / INPUTS, self._home, top) if top.is_relative_to(base)]
        numbered = ((top, Path(INPUTS, str(number))) for number in itertools.count(len(self.files) + 1))
        return itertools.chain([(bases[0], Path(INPUTS))], numbered)

    def resolve(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The config with each path leading into the bundle."""
        return dict(replaced(_without_folders(config), {at: name for at, (name, _) in self.named.items()}))

    def identity(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """What decides the results. Files count by their contents."""
        contents = {at: [file.sha256 for file in files] for at, (_, files) in self.named.items()}
        ignored: dict[At, None] = {
            (key,): None for key in (*DESCRIPTIVE_KEYS, "budget", "expect", "summaries")
        }
        return dict(replaced(replaced(_without_folders(config), contents), ignored))


def digest_of(identity: Mapping[str, Any], version: str = VERSION) -> str:
    """A grid counts by the order of its keys too."""
    text = json.dumps([version, identity, list(identity.get("sweep", ()))], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _without_folders(config: Mapping[str, Any]) -> dict[str, Any]:
    """A path that a sweep or the steps replace everywhere is never read, and has no place in the bundle."""

    def cut(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cut(item) for key, item in value.items()}
        return list(map(cut, value)) if isinstance(value, list) else last_part(value)

    is_swept = config.get("sweep") or config.get("steps")
    return {
        key: cut(value) if is_swept and key not in DESCRIPTIVE_KEYS else value
        for key, value in config.items()
    }


def last_part(value: Any) -> Any:
    r"""The name of the file, if the value is an absolute path; else the value itself.

    >>> last_part("/home/a b/c d.qasm"), last_part("C:\\Users\\a\\c.qasm"), last_part("pi/2")
    ('c d.qasm', 'c.qasm', 'pi/2')
    """
    if isinstance(value, str) and re.match(r"(?:~\w*|[A-Za-z]:)?[/\\]\S", value):
        return re.split(r"[/\\]", value.rstrip("/\\"))[-1]
    return value


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))
