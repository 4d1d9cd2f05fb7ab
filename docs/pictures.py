"""Draw the manual's pictures again: python -m docs.pictures. It needs Chromium."""

import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

from docs.examples import GUIDES, ROOT, Reader, pictures_of, runnable

PICTURES = ROOT / "docs" / "pictures"
COMPARISON = re.compile(r"^\| ([^|]+) \| ([^|]+) \| [^|]+ \| [^|]+ \| ([0-9.]+)× \|$", re.MULTILINE)


def draw_comparisons() -> None:
    """A bar for each row of the performance page that ends in a ratio."""
    rows = COMPARISON.findall((ROOT / "docs" / "performance.md").read_text(encoding="utf-8"))
    ratios = [float(ratio) for _, _, ratio in rows]
    with matplotlib.rc_context({"font.size": 8.5, "svg.fonttype": "none", "svg.hashsalt": "flowsim"}):
        figure = Figure(figsize=(8, 0.6 + 0.19 * len(rows)), layout="constrained")
        axes = figure.subplots()
        colours = ["#2563c9" if ratio >= 1 else "#e07b1a" for ratio in ratios]
        bars = axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
        axes.bar_label(bars, [f"{ratio}× {peer}" for _, peer, ratio in rows], padding=3)
        axes.set_yticks(range(len(rows)), [work.replace("`", "") for work, _, _ in rows])
        axes.set(xscale="log", xlim=(min(ratios) / 25, max(ratios) * 8), ylim=(len(rows), -1))
        axes.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
        axes.set_xlabel("The peer's time over flowsim's")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(PICTURES / "performance.svg", metadata={"Date": None})


def photograph(report: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.goto(report.absolute().as_uri())
        page.screenshot(path=PICTURES / "report.png")


if __name__ == "__main__":
    draw_comparisons()
    for guide in GUIDES:
        with TemporaryDirectory() as folder, chdir(folder):
            blocks = runnable(guide)
            drawing = [number for number, block in enumerate(blocks) if "--figures" in block.text]
            Reader().follow(blocks[: drawing[-1] + 1] if drawing else [])
            for picture, figure in pictures_of(guide).items():
                shutil.copy(figure, picture)
            if guide.stem == "start":
                photograph(Path("landscape.html"))
