"""The experiment that an archive holds, loaded from the archive alone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from flowsim.archive.durable import writing_to
from flowsim.archive.first_release import RELEASE
from flowsim.archive.first_release.experiments import gains_noise, mean_the_same, restate
from flowsim.archive.reader import Archive, StoredRun
from flowsim.archive.sources import copy_runnable
from flowsim.codes import Code
from flowsim.config.experiment import Experiment, load_experiment
from flowsim.config.study import Study, load_config
from flowsim.errors import ConfigError, Diagnostic, Place

MISREAD = f"flowsim {RELEASE}, which made the archive, misread this config or one of its files"
_RUN_AGAIN = "the changelog says how to state what you meant; then run the experiment again"


def load_stored(archive: StoredRun, overrides: Sequence[str], folder: Path) -> Experiment | Study:
    """As the archive's release read it. Its files are copied to `folder`, and no other is read."""
    with writing_to(folder):
        config = copy_runnable(archive.files, folder)

    def load() -> Experiment:
        return replace(load_experiment(config, overrides, root=folder), path=None)

    try:
        if archive.provenance.release != RELEASE:
            return replace(load_config(config, overrides, root=folder), path=None)
        try:
            now, causes = load(), []
        except ConfigError as error:
            now, causes = None, [one.message for one in error.diagnostics if one.severity == "error"]
        try:
            restate(config)
        except (AttributeError, TypeError, OSError) as error:
            raise archive.files.damaged(config.name, error) from error
        then = load()
    except ConfigError as error:
        raise ConfigError(*(_moved(finding, folder, archive.path) for finding in error.diagnostics)) from None
    notes = ["its noise passed over gates with `controls`, so the results will differ"] * gains_noise(then)
    if now and mean_the_same(then, now):
        then = now
    elif now:
        notes.append("the stored results are those of its reading, which is repeated here")
    warnings = [Diagnostic(Code.EARLIER_RELEASE, f"{MISREAD}: {note}", help=_RUN_AGAIN) for note in notes]
    for cause in causes:
        message = f"this config is run as flowsim {RELEASE} read it, though today it is refused: {cause}"
        warnings.append(Diagnostic(Code.EARLIER_RELEASE, message, help=_RUN_AGAIN))
    place = Place(str(archive.path))
    placed = (replace(_moved(one, folder, archive.path), place=place, severity="warning") for one in warnings)
    return replace(then, warnings=(*then.warnings, *placed))


def was_misread(archive: Archive, experiment: Experiment, folder: Path) -> bool:
    """Whether the archive's points belong to another reading of this experiment's config."""
    return gains_noise(experiment) or not mean_the_same(
        cast(Experiment, load_stored(archive, (), folder)), experiment
    )


def _moved(finding: Diagnostic, copy: Path, archive: Path) -> Diagnostic:
    """A finding about the scratch copy, as one about the archive."""
    place = finding.place and replace(finding.place, file=finding.place.file.replace(str(copy), str(archive)))
    return replace(finding, place=place, message=finding.message.replace(str(copy), str(archive)))
