"""Runs what the manual shows. CONTRIBUTING.md gives the rules for each kind of block."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from tests.commands import flowsim

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    marks: dict[str, str]
    text: str

    @property
    def exit_code(self):
        return int(self.marks.get("exit", 0))

    @property
    def file_name(self):
        named = (
            re.match(r"(?:#|//) ([\w-]+\.\w+)\n", self.text) if self.language in ("yaml", "qasm") else None
        )
        return self.marks.get("file") or (named and named[1])

    @property
    def is_config(self):
        return self.language == "yaml" and bool({"circuit", "extends"} & yaml.safe_load(self.text).keys())


def blocks_of(page):
    return [
        Block(
            language, {key: value for key, _, value in (mark.partition("=") for mark in marks.split())}, text
        )
        for language, marks, text in FENCE.findall(page.read_text(encoding="utf-8"))
    ]


def run_process(command, exit_code):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ended = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert ended.returncode == exit_code, ended.stderr
    return ended.stdout + ended.stderr


def run_command(line, exit_code, alone):
    words = shlex.split(line, comments=True)
    if alone or words[0] != "flowsim" or ">" in words:
        return run_process(["sh", "-c", line], exit_code)
    ran = flowsim(*words[1:], expect=exit_code)
    return ran.out + ran.err


def run_blocks(blocks):
    """A budget counts the whole process, so a page that states one runs outside that of the tests."""
    printed, alone = "", any("host_memory" in block.text for block in blocks)
    for number, block in enumerate(blocks):
        name = block.file_name or f"example-{number}.yaml"
        if block.file_name or block.is_config:
            Path(name).write_text(block.text, encoding="utf-8")
        if block.is_config:
            run_command(f"flowsim {'lint' if block.file_name else 'run'} {name}", block.exit_code, alone)
        elif block.language == "sh":
            printed = "".join(run_command(line, block.exit_code, alone) for line in block.text.splitlines())
        elif block.language == "python":
            printed = run_process([sys.executable, "-c", block.text], block.exit_code)
        elif "output" in block.marks:
            assert set(block.text.splitlines()) <= set(printed.splitlines()), printed


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, folder):
    run_blocks([block for block in blocks_of(page) if not {"gpu", "manual"} & block.marks.keys()])


@pytest.mark.gpu
def test_the_examples_for_a_gpu_run(folder):
    run_blocks([block for page in PAGES for block in blocks_of(page) if "gpu" in block.marks])


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), link
