"""The commands that take an archive."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowsim.cli import terminal
from flowsim.cli.options import (
    ArchiveArgument,
    JsonOption,
    SchedulerOption,
    SetOption,
    SlurmOption,
    WorkersOption,
)
from flowsim.codes import Code
from flowsim.errors import CheckError, ConfigError
from flowsim.records.text import plural

if TYPE_CHECKING:
    from flowsim.archive.study import AnyArchive

_MOST_DAMAGE = 5
_ForceOption = Annotated[bool, typer.Option("--force", help="Replace a file that flowsim did not write.")]


def show(
    archive: ArchiveArgument,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a tidy table, a row for each number.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Print an archive's results."""
    from flowsim.archive.study import table_parts
    from flowsim.archive.tidy import csv_chunks
    from flowsim.report.table import results_table

    if as_csv and as_json:
        raise ConfigError.of(Code.USAGE, "`--csv` and `--json` cannot be used together", help="choose one")
    opened = _open(archive)
    damage = opened.damage()
    for cause in damage[:_MOST_DAMAGE]:
        terminal.tell(
            f"{archive}: warning: the archive fails its hashes, so do not trust what it shows: {cause}"
        )
    if as_csv:
        terminal.show_bytes(csv_chunks(table_parts(opened)))
    elif as_json:
        terminal.show_bytes(opened.results.json_lines())
    else:
        terminal.show(results_table(opened.results, opened.checks, bool(damage)))


def report(
    archive: ArchiveArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: ARCHIVE.html, beside it.")
    ] = None,
    figures: Annotated[
        Path | None,
        typer.Option("--figures", metavar="DIR", help="Also write each chart there as PDF, SVG and CSV."),
    ] = None,
    force: _ForceOption = False,
) -> None:
    """Write an archive's plots and tables as one HTML file."""
    from flowsim.report.figures import write_figures
    from flowsim.report.page import write_report

    opened = _open(archive)
    target = output or _beside(archive, ".html")
    write_report(opened, target, force)
    terminal.show(str(target))
    for path in write_figures(opened, figures, force) if figures else ():
        terminal.show(str(path))


def diff(
    first: Annotated[Path, typer.Argument(metavar="A", help="An archive.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Another archive.")],
    as_json: JsonOption = False,
) -> int:
    """Compare two archives: config, environment and results."""
    from flowsim.archive.compare import diff as diff_archives
    from flowsim.report.differences import diff_text

    found = diff_archives(_open(first), _open(second))
    _print(found, diff_text(found), as_json)
    return 0 if found.same else CheckError.exit_code


def pack(
    archive: ArchiveArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.zip", help="Default: ARCHIVE.zip, beside it."),
    ] = None,
    force: _ForceOption = False,
) -> None:
    """Put an archive into one zip file."""
    target = output or _beside(archive, ".zip")
    for name in _open(archive).pack(target, force):
        terminal.tell(f"left out, as the run did not write it: {name}")
    terminal.show(str(target))


def verify(archive: ArchiveArgument) -> None:
    """Check an archive's files against their hashes."""
    from flowsim.archive.verify import verify as verify_archive

    terminal.show(f"{archive}: intact, {plural(verify_archive(archive), 'file')} checked")


def reproduce(
    archive: ArchiveArgument,
    overrides: SetOption = None,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Keep the new run's archive in this folder.")
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    slurm: SlurmOption = None,
    as_json: JsonOption = False,
) -> int:
    """Run an archive again from its own contents, and compare."""
    from flowsim.cli.progress import TerminalObserver
    from flowsim.report.differences import reproduction_text
    from flowsim.workflow.cluster import point_source
    from flowsim.workflow.reproduce import reproduce as reproduce_archive
    from flowsim.workflow.run import RunOptions

    observer = TerminalObserver()
    with redirect_stdout(sys.stderr), point_source(workers, scheduler, slurm, observer) as source:
        found = reproduce_archive(archive, overrides or (), RunOptions(out, source=source, observer=observer))
    _print(found, reproduction_text(found), as_json)
    return 0 if found.reproduced else CheckError.exit_code


def _open(path: Path) -> "AnyArchive":
    from flowsim.archive.study import experiments_of, open_stored

    archive = open_stored(path, streaming=True)
    points = (point for own in experiments_of(archive).values() for point in own.points)
    if shard := archive.provenance.shard:
        terminal.tell(f"{path}: this is shard {shard[0]}/{shard[1]}; `flowsim merge` joins it to the others")
    elif archive.status == "incomplete":
        terminal.tell(f"{path}: the run is incomplete; the command that began it resumes it")
    elif archive.status == "failed" and (failed := sum(point.status == "failed" for point in points)):
        terminal.tell(f"{path}: {plural(failed, 'point')} failed")
    return archive


def _beside(archive: Path, suffix: str) -> Path:
    named = archive.resolve() if archive.name in ("", "..") else archive
    return named.with_name(named.name.removesuffix(".zip") + suffix)


def _print(record: Any, text: str, as_json: bool) -> None:
    from flowsim.records.documents import FORMAT

    if as_json:
        terminal.show_json({"format": FORMAT, **asdict(record)})
    else:
        terminal.show(text)
