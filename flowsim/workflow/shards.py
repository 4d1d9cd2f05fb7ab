"""Job arrays: each task runs a share of the points in a folder of its own, and `merge` joins the folders."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from flowsim.archive import layout
from flowsim.archive.durable import writing_to
from flowsim.archive.lock import locked
from flowsim.archive.points import is_complete
from flowsim.archive.reader import Archive
from flowsim.archive.sources import ORIGINALS
from flowsim.archive.study import StudyArchive, open_stored
from flowsim.archive.writer import ArchiveWriter
from flowsim.circuit.io.sources import InputFile
from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.errors import CheckError, ConfigError, FlowsimError, RunError
from flowsim.records.results import Results, Status
from flowsim.records.text import plural
from flowsim.runtime.checks import judge_run
from flowsim.workflow.run import Outcome, Shard
from flowsim.workflow.source import Observer
from flowsim.workflow.stored import load_stored

_MOST_NAMED = 20
_PLAN_LINE = re.compile(rb'\{"index": (\d+),')


def parse_shard(text: str, environment: Mapping[str, str] = os.environ) -> Shard:
    """
    >>> parse_shard("2/4")
    Shard(index=2, total=4)
    """
    if text.strip().lower() == "slurm":
        return _slurm_shard(environment)
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        help = "write I/N with I counted from 0, as in `0/4` to `3/4`; or `slurm` in a job array"
        raise ConfigError.of(Code.USAGE, f"`--shard {text[:40]}` names no shard", help=help)
    return Shard(int(match[1]), int(match[2]))


def _slurm_shard(environment: Mapping[str, str]) -> Shard:
    def number(name: str, default: int | None = None) -> int:
        text = environment.get(f"SLURM_ARRAY_TASK_{name}", str(default))
        if not re.fullmatch("[0-9]{1,9}", text):
            message = f"`--shard slurm` needs a number in SLURM_ARRAY_TASK_{name}"
            raise ConfigError.of(
                Code.USAGE, message, help="run it in `sbatch --array=0-N`, or write `--shard I/N`"
            )
        return int(text)

    task, total, low, step = number("ID"), number("COUNT"), number("MIN", 0), number("STEP", 1) or 1
    last = low + step * (total - 1)
    if number("MAX", last) != last or task not in range(low, last + 1, step):
        message = "the job array's tasks are not evenly spaced, so their shards are not known"
        raise ConfigError.of(Code.USAGE, message, help="write `--shard $SLURM_ARRAY_TASK_ID/N`")
    return Shard((task - low) // step, total)


def merge(paths: Sequence[Path], folder: Path, observer: Observer) -> Outcome:
    """Nothing is planned or computed, so any machine will do. The shards stay as they are."""
    shards = [_opened(path, folder) for path in paths]
    for other in shards:
        if other.provenance.experiment != shards[0].provenance.experiment:
            cause = f"this is another experiment than `{paths[0]}`: its config, files or version differ"
            raise layout.unusable(
                other.path, cause, "merge only the shards of one config; `flowsim diff` compares two"
            )
    with TemporaryDirectory(prefix="flowsim-") as scratch:
        experiment = _experiment_of(shards[0], Path(scratch))
        with writing_to(folder), locked(folder, experiment), ArchiveWriter(folder, experiment) as writer:
            if is_complete(writer.files):
                raise layout.unusable(folder, "this archive is complete already", "name another folder")
            environments = [one for shard in shards for one in shard.provenance.environments()]
            plans = [*shards, *([] if writer.is_new else [Archive(folder)])]
            writer.begin(_plan_lines(plans), environments[0], shards[0].provenance.git)
            for environment in environments:
                writer.also_in(environment)
            for shard in shards:
                for point in shard.points:
                    if point.index not in writer.points.finished and point.index < len(experiment.points):
                        writer.take_over(shard, point, point.index)
            lacking, failed = (
                len(experiment.points) - len(writer.points),
                len(writer.points) - len(writer.points.finished),
            )
            status: Status = "incomplete" if lacking else "failed" if failed else "complete"
            judgement = judge_run(experiment.points, writer.points, not lacking)
            writer.finish(status, judgement.verdicts, judgement.summaries)
    for warning in dict.fromkeys(judgement.warnings):
        observer.warn(replace(warning, place=None))
    errors: list[FlowsimError] = []
    if lacking or failed:
        causes = [*_gaps(shards, experiment), *[f"{plural(failed, 'point')} failed"] * bool(failed)]
        help = f"`flowsim run` on the config with `--out {folder}` computes what is lacking"
        errors.append(
            RunError.of(Code.ARCHIVE, "; ".join(causes) or f"{plural(lacking, 'point')} to go", help=help)
        )
    errors += (
        [CheckError(*(replace(miss, place=None) for miss in judgement.misses))] if judgement.misses else []
    )
    results = Results(
        name=experiment.name, status=status, points=writer.points, summaries=judgement.summaries
    )
    return Outcome(folder, results, judgement.verdicts, errors)


def _opened(path: Path, target: Path) -> Archive:
    shard = open_stored(path, streaming=True)
    layout.refuse_inside(path, target)
    if isinstance(shard, StudyArchive) or layout.KEYS not in shard.files:
        raise layout.unusable(path, "this is no shard", "name folders that `flowsim run --shard` wrote")
    if damage := shard.damage():
        raise layout.unusable(path, f"the shard is damaged: {damage[0]}", "run it again, or leave it out")
    return shard


def _experiment_of(shard: Archive, folder: Path) -> Experiment:
    """With the config as it was written for the shard."""
    experiment = load_stored(shard, (), folder)
    if not isinstance(experiment, Experiment) or experiment.digest != shard.provenance.experiment:
        cause = f"the shard's config is not what it ran under flowsim {shard.provenance.release}"
        raise layout.unusable(shard.path, cause, "merge it with that version, and do not edit it")
    names = [name for name in shard.provenance.sources if name.startswith(ORIGINALS)]
    written = tuple(InputFile(folder / name, shard.read(name)) for name in names)
    return replace(experiment, written=written, overrides=tuple(shard.provenance.overrides))


def _plan_lines(shards: Sequence[Archive]) -> Iterator[bytes]:
    """In the points' order. They pass through a file, as a long sweep's plan is large."""
    spans: dict[int, tuple[int, int]] = {}
    with TemporaryFile() as spool:
        for shard in shards:
            with shard.files.open(layout.PLAN) as lines:
                for line in lines:
                    if (match := _PLAN_LINE.match(line)) and int(match[1]) not in spans:
                        spans[int(match[1])] = spool.tell(), spool.write(line.rstrip(b",\n"))
        for _, (offset, size) in sorted(spans.items()):
            spool.seek(offset)
            yield spool.read(size)


def _gaps(shards: Sequence[Archive], experiment: Experiment) -> Iterator[str]:
    stated = [Shard(*shard.provenance.shard) for shard in shards if shard.provenance.shard]
    if not stated:
        return
    total, given = stated[0].total, {one.index for one in stated if one.total == stated[0].total}
    ended = {point.index for shard in shards for point in shard.points}
    lacking = {chain % total for index, chain in enumerate(experiment.points.chains()) if index not in ended}
    for numbers, state in ((lacking - given, "missing"), (lacking & given, "unfinished")):
        if numbers:
            named = [f"{number}/{total}" for number in sorted(numbers)[:_MOST_NAMED]]
            more = f" and {len(numbers) - _MOST_NAMED:,} more" * (len(numbers) > _MOST_NAMED)
            yield f"{state} shard{'s' * (len(numbers) > 1)}: {', '.join(named)}{more}"
