"""Follow the guides, each in an empty folder: python -m docs.examples [FOLDER OF THE flowsim COMMAND]

| Block | What happens to it |
| `sh`, `python` | It is run. `exit=3` after the language expects that code. |
| `yaml`, `qasm`, `file=NAME` | It is saved. A named config is linted, and any other is run. |
| `text output` | Its lines must be among those that the last command printed. |
| `needs=MODULE` | It and its output are skipped where that module is missing. |
| `gpu`, `manual`, `shown` | It is skipped. The GPU's tests run the first kind. |
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import yaml

ROOT = Path(__file__).resolve().parents[1]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
FENCE = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    marks: dict[str, str]
    text: str

    @property
    def exit_code(self) -> int:
        return int(self.marks.get("exit", 0))

    @property
    def file_name(self) -> str | None:
        named = (
            re.match(r"(?:#|//) ([\w-]+\.\w+)\n", self.text) if self.language in ("yaml", "qasm") else None
        )
        return self.marks.get("file") or (named[1] if named else None)

    @property
    def is_config(self) -> bool:
        return self.language == "yaml" and bool({"circuit", "extends"} & yaml.safe_load(self.text).keys())


def blocks_of(page: Path) -> list[Block]:
    return [
        Block(language, dict(mark.partition("=")[::2] for mark in marks.split()), text)
        for language, marks, text in FENCE.findall(page.read_text(encoding="utf-8"))
    ]


def runnable(page: Path) -> list[Block]:
    return [block for block in blocks_of(page) if not {"gpu", "manual", "shown"} & block.marks.keys()]


def pictures_of(guide: Path) -> dict[Path, Path]:
    """Each picture that a guide shows, with the figure that following the guide writes."""
    names = re.findall(rf"\(pictures/{guide.stem}-([\w-]+\.svg)\)", guide.read_text(encoding="utf-8"))
    return {guide.parent / "pictures" / f"{guide.stem}-{name}": Path("figures", name) for name in names}


class Reader:
    """Types the blocks into a shell in the current folder."""

    def __init__(self, programs: Path = Path(sys.executable).parent) -> None:
        self._environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    def follow(self, blocks: Iterable[Block]) -> None:
        printed: str | None = ""
        for number, block in enumerate(blocks):
            name, code = block.file_name or f"example-{number}.yaml", block.exit_code
            if block.file_name or block.is_config:
                Path(name).write_text(block.text, encoding="utf-8")
            if "needs" in block.marks and self._start(["python", "-c", f"import {block.marks['needs']}"])[0]:
                printed = None
            elif block.is_config:
                self.command(f"flowsim {'lint' if block.file_name else 'run'} {name}", code)
            elif block.language == "sh":
                printed = "".join(self.command(line, code) for line in block.text.splitlines())
            elif block.language == "python":
                printed = self._checked(["python", "-c", block.text], code)
            elif "output" in block.marks and printed is not None:
                assert set(block.text.splitlines()) <= set(printed.splitlines()), printed

    def command(self, line: str, exit_code: int) -> str:
        return self._checked(["sh", "-c", line], exit_code)

    def _checked(self, words: list[str], exit_code: int) -> str:
        code, printed = self._start(words)
        assert code == exit_code, f"{words[-1]}\nexited {code}:\n{printed}"
        return printed

    def _start(self, words: list[str]) -> tuple[int, str]:
        ended = subprocess.run(words, env=self._environment, capture_output=True, text=True)
        return ended.returncode, ended.stdout + ended.stderr


if __name__ == "__main__":
    reader = Reader(*(Path(folder).absolute() for folder in sys.argv[1:]))
    for page in GUIDES:
        with TemporaryDirectory() as folder, chdir(folder):
            reader.follow(runnable(page))
            assert all(figure.exists() for figure in pictures_of(page).values()), page.name
        print(f"followed {page.name}", flush=True)
