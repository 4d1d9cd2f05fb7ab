"""The public functions. Each imports what it needs when it is called, so that `import flowsim` is quick."""

from __future__ import annotations

import html
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from flowsim.codes import Code
from flowsim.errors import CheckError, ConfigError, Diagnostic

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from flowsim.archive.study import AnyArchive
    from flowsim.config.experiment import Experiment
    from flowsim.config.study import Study
    from flowsim.records.plan import PointPlan
    from flowsim.runtime.arrays import Columns, ResultRows

AnyPath: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = "AnyPath | Mapping[str, Any] | Experiment | Study"
Overrides: TypeAlias = Mapping[str, Any] | Sequence[str]


class FlowsimWarning(UserWarning):
    """What the command line prints as a warning: truncation, an optimiser that did not converge, lint."""


def load(source: Source, overrides: Overrides = ()) -> Experiment | Study:
    """Check a config and expand its sweep. Raises ConfigError with every finding.

    `source` is a path, or a mapping of the same keys, which may hold other libraries' circuits,
    operators and noise models.
    `overrides` is what `--set` takes: `{"mps.max_bond": 64}` or `["mps.max_bond=64"]`.
    """
    from flowsim.config.study import load_config

    checked = _checked(source, overrides)
    return load_config(checked, _as_options(overrides)) if isinstance(checked, Path | Mapping) else checked


def lint(paths: AnyPath | Iterable[AnyPath], *, machine: AnyPath | None = None) -> list[Diagnostic]:
    """Every finding in these configs and folders. `machine` is a preset's name or a machine file."""
    from flowsim.linter import lint_paths
    from flowsim.planner.machine_file import described_machine

    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    return lint_paths(files, None if machine is None else described_machine(os.fspath(machine)))


def plan(
    source: Source, overrides: Overrides = (), *, machine: AnyPath | None = None, ranks: int = 1
) -> list[PointPlan] | dict[str, list[PointPlan]]:
    """Each point's method, allocations and peak; for a study, those of each step.

    Allocates nothing. Raises BudgetError if it cannot fit.
    """
    from flowsim.config.study import Study
    from flowsim.planner.experiment import plan_experiment
    from flowsim.planner.machine_file import described_machine
    from flowsim.planner.study import plan_study

    described = None if machine is None else described_machine(os.fspath(machine))
    planned, config = (
        partial(plan_experiment, machine=described, ranks=ranks, explain=True),
        load(source, overrides),
    )
    if not isinstance(config, Study):
        return list(planned(config.points).plans)
    steps = plan_study(config, lambda points, loaded: planned(points, loaded=loaded))
    return {experiment.name: list(own.plans) for experiment, own in steps if own}


def run(
    source: Source,
    overrides: Overrides = (),
    *,
    out: AnyPath | None = None,
    fresh: bool = False,
    check: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    slurm: AnyPath | None = None,
) -> AnyArchive:
    """Run or resume an experiment, and return its archive.

    Raises what `flowsim run` would exit with; finished points stay in the archive. With `check=False`, a miss
    of `expect` or `min_fidelity` is a FlowsimWarning instead. The last three spread the points over Dask.
    """
    from flowsim.workflow.cluster import point_source
    from flowsim.workflow.run import RunOptions
    from flowsim.workflow.source import Observer
    from flowsim.workflow.study import run_config

    findings: list[Diagnostic] = []

    class Collector(Observer):
        def warn(self, finding: Diagnostic) -> None:
            findings.append(finding)

    with point_source(workers, scheduler, None if slurm is None else Path(slurm), Collector()) as points:
        options = RunOptions(None if out is None else Path(out), fresh, points, Collector())
        outcome = run_config(load(source, overrides), options)
    errors = [error for error in outcome.errors if check or not isinstance(error, CheckError)]
    findings += [finding for error in outcome.errors if error not in errors for finding in error.diagnostics]
    for finding in findings:
        warnings.warn(str(finding), FlowsimWarning, stacklevel=2)
    if failure := outcome.interruption or next(iter(errors), None):
        failure.add_note(f"The results so far are in {outcome.folder}.")
        raise failure
    archive = open_archive(outcome.folder)
    # The results are read now, so that they outlive a temporary folder.
    _ = archive.results
    return archive


def evaluate(
    source: Source,
    bindings: Mapping[str, ArrayLike] | None = None,
    overrides: Overrides = (),
    *,
    check: bool = True,
    gradient: str | Sequence[str] = (),
) -> Columns:
    """Each output as an array with a row for each binding, or for each point of the sweep. Keeps no archive.

    A miss of `min_fidelity` or of convergence raises CheckError or, with `check=False`, warns.
    Each expectation of one number also gets its derivatives by the parameters that `gradient` names.
    """
    from flowsim.runtime import evaluate

    options = _as_options(overrides)
    found = evaluate.evaluate(
        _checked(source, options),
        bindings or {},
        options,
        [gradient] if isinstance(gradient, str) else gradient,
    )
    return judged(found, check)


def judged(found: ResultRows, check: bool = True) -> Columns:
    misses = found.judgement.misses
    if check and misses:
        raise CheckError(*misses)
    for finding in (*found.judgement.warnings, *misses):
        warnings.warn(str(finding), FlowsimWarning, stacklevel=3)
    return found.columns()


def open_archive(path: AnyPath) -> AnyArchive:
    """Read a run's folder or its zip. Raises ConfigError if it is neither."""
    from flowsim.archive.reader import StoredRun
    from flowsim.archive.study import open_stored

    StoredRun.render = staticmethod(_for_notebook)
    return open_stored(Path(path).absolute())


def _for_notebook(archive: Any) -> str:
    """In a frame, so that the report's styles and the notebook's keep apart."""
    from flowsim.report.page import report_html

    page = html.escape(report_html(archive))
    style = "width:100%;height:640px;border:0"
    return f'<iframe sandbox title="flowsim report" style="{style}" srcdoc="{page}"></iframe>'


def _checked(source: Source, overrides: Overrides) -> Path | Mapping[str, Any] | Experiment | Study:
    from flowsim.config.experiment import LoadedConfig

    if isinstance(source, LoadedConfig) and overrides:
        message = "a loaded experiment cannot be changed"
        raise ConfigError.of(Code.USAGE, message, help="pass the overrides to `flowsim.load`")
    if not isinstance(source, str | os.PathLike | Mapping | LoadedConfig):
        message = f"a config is a path or a mapping, not a {type(source).__name__}"
        raise ConfigError.of(Code.USAGE, message, help='a Qiskit circuit goes in as `{"circuit": circuit}`')
    return Path(source) if isinstance(source, str | os.PathLike) else source


def _as_options(overrides: Overrides) -> list[str]:
    if isinstance(overrides, Mapping):
        return [f"{key}={json.dumps(value, default=_plain)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's; a path as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
