"""`flowsim run` and `flowsim merge`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowsim.cli.head_start import start_stated_gpu
from flowsim.cli.options import (
    ConfigArgument,
    JsonOption,
    SchedulerOption,
    SetOption,
    SlurmOption,
    WorkersOption,
)
from flowsim.cli.terminal import show, show_bytes, tell, tell_findings
from flowsim.methods.statevector.mpi.launch import launch
from flowsim.runtime.stopping import Interrupted

if TYPE_CHECKING:
    from flowsim.workflow.run import Outcome


def run(
    config: ConfigArgument,
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="The archive's folder. Default: runs/NAME-HASH."),
    ] = None,
    overrides: SetOption = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Compute anew. The old results stay until the new are whole.")
    ] = False,
    shard: Annotated[
        str | None,
        typer.Option("--shard", metavar="I/N|slurm", help="Run every Nth point from I, counted from 0."),
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    slurm: SlurmOption = None,
    as_json: JsonOption = False,
) -> int:
    """Plan, run and archive an experiment, or resume it."""
    if not (workers or scheduler or slurm or launch()):
        start_stated_gpu(config, overrides or ())
    from flowsim.cli.progress import TerminalObserver
    from flowsim.config.study import load_config
    from flowsim.workflow.cluster import point_source
    from flowsim.workflow.run import RunOptions
    from flowsim.workflow.shards import parse_shard
    from flowsim.workflow.study import run_config

    observer, own = TerminalObserver(), None if shard is None else parse_shard(shard)
    # Whatever a library prints must not end up among the results.
    with redirect_stdout(sys.stderr), point_source(workers, scheduler, slurm, observer) as source:
        outcome = run_config(
            load_config(config, overrides or ()), RunOptions(out, fresh, source, observer, shard=own)
        )
    return _conclude(outcome, as_json)


def merge(
    shards: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The folders of a job array's shards.")
    ],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the whole archive.")],
    as_json: JsonOption = False,
) -> int:
    """Join shards into the archive that one run would have written."""
    from flowsim.cli.progress import TerminalObserver
    from flowsim.workflow.shards import merge as merge_shards

    return _conclude(merge_shards(shards, out, TerminalObserver()), as_json)


def _conclude(outcome: "Outcome", as_json: bool) -> int:
    _print_results(outcome, as_json)
    tell_findings(finding for error in outcome.errors for finding in error.diagnostics)
    tell(f"archive: {outcome.folder}")
    if stop := outcome.interruption:
        stop = stop if isinstance(stop, Interrupted) else Interrupted()
        tell(f"{stop}: finished points are kept, and the same command resumes the run")
        return stop.exit_code
    return outcome.errors[0].exit_code if outcome.errors else 0


def _print_results(outcome: "Outcome", as_json: bool) -> None:
    from flowsim.archive.files import FolderFiles
    from flowsim.archive.layout import RESULTS
    from flowsim.report.table import results_table

    if as_json:
        show_bytes(FolderFiles(outcome.folder).chunks(RESULTS))
    else:
        show(results_table(outcome.results, outcome.verdicts))
