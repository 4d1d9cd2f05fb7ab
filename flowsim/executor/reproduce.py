"""Run an archive again from its own contents, and compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from flowsim.archive.durable import writing_to
from flowsim.archive.layout import refuse_inside
from flowsim.archive.reader import Archive, RecordedPlan, recorded_plans
from flowsim.archive.sources import copy_runnable
from flowsim.archive.verify import verify
from flowsim.config.experiment import Experiment, load_experiment
from flowsim.errors import CheckError, ConfigError, Diagnostic
from flowsim.executor.compare import Comparison, compare_results
from flowsim.executor.diff import Change, changes, environment_changes
from flowsim.executor.run import RunOptions, run_experiment
from flowsim.records.plan import Choices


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
    archive = Archive(path)
    if options.folder:
        refuse_inside(path, options.folder)
    with TemporaryDirectory(prefix="flowsim-") as scratch:
        experiment = _load(archive, overrides, Path(scratch, "experiment"))
        keep = _kept_choices(experiment, recorded_plans(archive.files), archive)
        folder = options.folder or Path(scratch, "again")
        outcome = run_experiment(experiment, replace(options, folder=folder, fresh=True, keep=keep))
        if outcome.interruption:
            raise outcome.interruption
        for error in outcome.errors:
            failed_before = archive.status == outcome.results.status == "failed"
            if not isinstance(error, CheckError) and not failed_before:
                raise error
            for finding in error.diagnostics:
                options.observer.warn(replace(finding, severity="warning", place=None))
        return _judge(archive, Archive(outcome.folder))


def _load(archive: Archive, overrides: Sequence[str], folder: Path) -> Experiment:
    with writing_to(folder):
        config = copy_runnable(archive.files, folder)
    try:
        return replace(load_experiment(config, overrides, root=folder), path=None)
    except ConfigError as error:
        findings = (_moved(finding, folder, archive.path) for finding in error.diagnostics)
        raise ConfigError(*findings) from None


def _moved(finding: Diagnostic, copy: Path, archive: Path) -> Diagnostic:
    """A finding about the scratch copy, as one about the archive."""
    place = finding.place and replace(finding.place, file=finding.place.file.replace(str(copy), str(archive)))
    return replace(finding, place=place, message=finding.message.replace(str(copy), str(archive)))


def _kept_choices(
    experiment: Experiment, plans: Mapping[int, RecordedPlan], archive: Archive
) -> dict[int, Choices]:
    """The recorded method and bond cap of each point, unless `--set` states others."""
    settings = {point.index: point.settings for point in archive.points}
    keep = {}
    for point in experiment.points:
        plan = plans.get(point.index)
        if plan and settings.get(point.index) == point.settings and point.method in ("auto", plan.method):
            keep[point.index] = Choices(plan.method, max_bond=point.mps.max_bond or plan.max_bond)
    return keep


def _judge(archive: Archive, again: Archive) -> Reproduction:
    environment = environment_changes(archive, again)
    is_same_setting = not environment and not changes(archive.config, again.config)
    results = compare_results(archive, again, bit_for_bit=is_same_setting)
    return Reproduction(
        reproduced=not results.mismatches,
        bit_for_bit_required=is_same_setting,
        environment=environment,
        results=results,
    )
