"""Run an archive again from its own contents, and compare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from flowsim.archive.compare import Change, Comparison, changes, compare_results, environment_changes
from flowsim.archive.layout import refuse_inside
from flowsim.archive.reader import Archive, recorded_choices
from flowsim.archive.study import AnyArchive, experiments_of, open_stored
from flowsim.archive.verify import verify
from flowsim.config.experiment import Experiment
from flowsim.errors import CheckError
from flowsim.records.plan import Choices
from flowsim.workflow.run import RunOptions
from flowsim.workflow.stored import load_stored
from flowsim.workflow.study import run_config


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    reproduced: bool
    bit_for_bit_required: bool
    """Nothing that could move a bit differs between the two runs."""
    environment: list[Change]
    results: Comparison


def reproduce(path: Path, overrides: Sequence[str], options: RunOptions) -> Reproduction:
    """The new archive is kept only if the options name a folder. Nothing outside the old one is read."""
    verify(path, allow_extra=True)
    archive = open_stored(path, streaming=True)
    stored = experiments_of(archive)
    if options.folder:
        refuse_inside(path, options.folder)
    with TemporaryDirectory(prefix="flowsim-") as scratch:
        experiment = load_stored(archive, overrides, Path(scratch, "experiment"))

        def keep(own: Experiment) -> dict[int, Choices] | None:
            earlier = stored.get(None) or stored.get(own.name)
            return _kept_choices(own, earlier) if earlier else None

        folder = options.folder or Path(scratch, "again")
        outcome = run_config(experiment, replace(options, folder=folder, fresh=True), keep)
        if outcome.interruption:
            raise outcome.interruption
        for error in outcome.errors:
            failed_before = outcome.results.status == "failed" and any(
                point.error for own in stored.values() for point in own.points
            )
            if not isinstance(error, CheckError) and not failed_before:
                raise error
            for finding in error.diagnostics:
                options.observer.warn(replace(finding, severity="warning", place=None))
        return _judge(archive, open_stored(outcome.folder, streaming=True))


def _kept_choices(experiment: Experiment, archive: Archive) -> dict[int, Choices]:
    """The recorded methods, caps and optimiser of each point, unless `--set` states others."""
    recorded, points, keep = recorded_choices(archive), experiment.points, {}
    for result in archive.points:
        if result.index in recorded and result.index < len(points):
            point, choices = points[result.index], recorded[result.index]
            has_methods = all(point.method in ("auto", one.method) for one in choices.methods)
            named = {name for one in choices.methods for name in one.outputs or point.outputs}
            if result.settings == point.settings and has_methods and named == point.outputs.keys():
                keep[point.index] = choices.without(device=None)
    return keep


def _judge(archive: AnyArchive, again: AnyArchive) -> Reproduction:
    environment = environment_changes(archive, again)
    is_same_setting = not environment and not changes(archive.config, again.config)
    results = compare_results(archive, again, bit_for_bit=is_same_setting)
    return Reproduction(
        reproduced=not results.mismatches,
        bit_for_bit_required=is_same_setting,
        environment=environment,
        results=results,
    )
