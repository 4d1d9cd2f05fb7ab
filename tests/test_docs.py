"""Runs what the manual shows, and follows its links."""

import re
import shlex
import shutil

import pytest
import yaml

from docs.examples import FENCE, GUIDES, ROOT, Reader, blocks_of, pictures_of, runnable
from flowsim.version import VERSION
from tests.commands import flowsim

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


class QuickReader(Reader):
    """Runs flowsim in this process."""

    def command(self, line, exit_code):
        words = shlex.split(line, comments=True)
        if words[0] != "flowsim" or ">" in words:
            return super().command(line, exit_code)
        ran = flowsim(*words[1:], expect=exit_code)
        return ran.out + ran.err


def follow(blocks):
    """A budget counts the whole process, so a page that states one runs outside that of the tests."""
    (Reader if any("host_memory" in block.text for block in blocks) else QuickReader)().follow(blocks)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_the_examples_run(page, folder):
    follow(runnable(page))


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda page: page.name)
def test_a_guide_works_in_an_empty_folder_and_draws_its_picture(guide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(runnable(guide))
    assert all(figure.exists() for figure in pictures_of(guide).values())


@pytest.mark.gpu
def test_the_examples_for_a_gpu_run(folder):
    follow([block for page in PAGES for block in blocks_of(page) if "gpu" in block.marks])


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *GUIDES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), link


def test_the_citation_names_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == VERSION
