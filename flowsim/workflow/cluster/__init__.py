"""A sweep's points on a Dask cluster. Importing this package does not import Dask."""

from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from flowsim.codes import Code
from flowsim.devices.install import install_command
from flowsim.errors import BudgetError, ConfigError
from flowsim.methods.statevector.mpi.launch import ALONE, launch
from flowsim.workflow.source import Observer, PointSource, ThisProcess


def point_source(
    workers: int | None, scheduler: str | None, slurm: Path | None, observer: Observer
) -> AbstractContextManager[PointSource]:
    """Where the options say that points run. A cluster starts only once there is something to plan."""
    options = {"--workers": workers, "--scheduler": scheduler, "--slurm": slurm}
    given = [f"`{name}`" for name, value in options.items() if value is not None]
    if launch():
        if given:
            message = f"{given[0]} spreads points over Dask, so it cannot be used under `mpiexec`"
            raise ConfigError.of(Code.USAGE, message, help=f"leave out one of the two; {ALONE}")
        from flowsim.workflow.ranks import Ranks

        return nullcontext(Ranks())
    if not given:
        return nullcontext(ThisProcess())
    if given[1:]:
        raise ConfigError.of(Code.USAGE, f"{' and '.join(given)} cannot be used together", help="choose one")
    for module in ["distributed", "dask_jobqueue"] if slurm else ["distributed"]:
        if not find_spec(module):
            advice = f"in the flowsim checkout, run `{install_command('dask')}`"
            raise BudgetError.of(Code.LIBRARY, f"{given[0]} needs the package `{module}`", help=advice)

    from flowsim.workflow.cluster.dispatch import Dispatcher
    from flowsim.workflow.cluster.sites import LocalSite, RunningSite

    if workers is not None:
        return Dispatcher(LocalSite(workers, observer), observer)
    if scheduler is not None:
        return Dispatcher(RunningSite(scheduler), observer)

    from flowsim.workflow.cluster.slurm import SlurmSite

    assert slurm is not None
    return Dispatcher(SlurmSite(slurm, observer), observer)
