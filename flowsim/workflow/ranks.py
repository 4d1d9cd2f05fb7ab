"""A run under `mpiexec`: rank 0 does all that a process on its own would, and the others lend it memory."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.config.points import Points
from flowsim.devices.install import install_command
from flowsim.devices.limits import resident_bytes
from flowsim.errors import BudgetError, ConfigError, FlowsimError
from flowsim.methods.statevector.mpi.launch import ALONE, Launch
from flowsim.methods.statevector.mpi.machines import survey
from flowsim.methods.statevector.mpi.orders import rank_group
from flowsim.planner.experiment import PlannedPoints, check_rank_count, plan_experiment
from flowsim.planner.overheads import Footprint
from flowsim.records.plan import Choices, Plans
from flowsim.workflow.source import PointOutcome, RunContext, ThisProcess

_high_water = 0


@contextmanager
def joined(launch: Launch, arguments: Sequence[str]) -> Iterator[bool]:
    """Says whether this process is to run the command. The others get their answer when it has ended."""
    try:
        _start(launch)
    except (BudgetError, ConfigError):
        # All ranks find the same. If another failed first, the launcher might kill the one that speaks.
        if launch.rank == 0:
            raise
        yield False
        return

    is_alike = len(set(rank_group().world.share((str(Path.cwd()), *arguments)))) == 1
    if rank_group().world.rank:
        _serve()
        yield False
        return
    try:
        if not is_alike:
            message = "the ranks share one run, but were started with different arguments or folders"
            raise ConfigError.of(Code.RANKS, message, help=f"start them alike; {ALONE}")
        yield True
    finally:
        rank_group().dismiss()


def _serve() -> None:
    try:
        rank_group().serve()
    except Exception:
        from mpi4py.run import set_abort_status

        # An order could not even be read, so the others cannot be told. Exiting must not wait for them.
        set_abort_status(FlowsimError.exit_code)
        raise


def _start(launch: Launch) -> None:
    check_rank_count(launch.ranks)
    try:
        world = rank_group().world
    except (ImportError, RuntimeError) as error:
        message = (
            f"a run over {launch.ranks} ranks needs mpi4py, which did not load: {str(error).splitlines()[0]}"
        )
        advice = f"in the flowsim checkout, run `{install_command('mpi')}`; {ALONE}"
        raise BudgetError.of(Code.LIBRARY, message, help=advice) from None
    if world.size != launch.ranks:
        library = " ".join(world.mpi.Get_library_version().split()[:3]).rstrip(",")
        message = f"{launch.ranks} ranks were started, but mpi4py's library ({library}) sees {world.size}"
        raise BudgetError.of(
            Code.RANKS,
            message,
            help=f"start them with that library's `mpiexec`, or `srun --mpi=pmi2` or `pmix`; {ALONE}",
        )


def plan_over_ranks(
    points: Points, loaded: frozenset[Footprint] = frozenset(), keep: Mapping[int, Choices] | None = None
) -> PlannedPoints:
    """For the ranks that are running, and what each has to itself."""
    ranks = rank_group().world.size
    return plan_experiment(
        points, None, ranks, keep, survey=partial(rank_group().order, survey), loaded=loaded
    )


class Ranks(ThisProcess):
    """Runs the points one after another, each with its state spread over all ranks."""

    most_together = 1

    def plan(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> Plans:
        self.planned = plan_over_ranks(experiment.points, keep=keep)
        return self.planned.plans

    def foresee(self, points: Points, loaded: frozenset[Footprint]) -> PlannedPoints | None:
        return plan_over_ranks(points, loaded)

    def run(self, pending: Sequence[int], context: RunContext) -> Generator[PointOutcome, None, None]:
        """A point's host peak is that of the rank that held most."""
        for ended in super().run(pending, context):
            memory, most = ended.points[0].memory, rank_group().tidy(_others_peak)
            if "host" in memory:
                memory["host"] = replace(memory["host"], peak=max(memory["host"].peak, most))
            yield ended
            del ended


def _others_peak() -> int:
    """The system's mark counts only if it has risen since the last point."""
    global _high_water
    earlier, (resident, _high_water) = _high_water, resident_bytes()
    return max(rank_group().world.share(_high_water if _high_water > earlier else resident)[1:])
