"""MkDocs hooks. The pages are written to be read in the repository, and these fit them to the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "CHANGELOG.md": "CHANGELOG.md"}
OTHERS = ["LICENSE", "CITATION.cff", "schemas/config.schema.json", "schemas/results.schema.json"]


def on_files(files: Files, config: Any) -> None:
    """Adds what lies outside `docs/`."""
    for name in [*PAGES, *OTHERS]:
        files.append(File.generated(config, PAGES.get(name, name), content=(ROOT / name).read_bytes()))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri in PAGES.values():
        markdown = markdown.replace("](docs/", "](")
    for name in [*PAGES, *OTHERS]:
        markdown = markdown.replace(f"../{name}", PAGES.get(name, name))
    return re.sub(r"^(```\w+) .*", r"\1", markdown, flags=re.MULTILINE)
