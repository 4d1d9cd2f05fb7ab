"""Under `mpiexec`, rank 0 runs the command and the other ranks serve it."""

from collections.abc import Callable
from contextlib import ExitStack

from flowsim.methods.statevector.mpi.launch import launch

_COMMANDS = ("run", "plan", "reproduce")


def run_once(command: Callable[[list[str]], int], arguments: list[str]) -> int:
    """Any other command, and any process on its own, just runs."""
    if not arguments or arguments[0] not in _COMMANDS or not (ranks := launch()):
        return command(arguments)

    from flowsim.methods.stateful.signals import HeldSignals

    with ExitStack() as stack:
        with HeldSignals() as early:
            from flowsim.workflow.ranks import joined

            if not stack.enter_context(joined(ranks, arguments)):
                early.pending.clear()
                return 0
        return command(arguments)
