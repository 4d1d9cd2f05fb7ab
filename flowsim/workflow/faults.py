"""Messages for exceptions that flowsim did not raise itself."""

from flowsim.codes import Code
from flowsim.devices.faults import machine_fault
from flowsim.errors import BudgetError, FlowsimError, Place, RunError

DEBUG_VARIABLE = "FLOWSIM_DEBUG"
"""Set this environment variable to see such an exception's traceback."""


def as_flowsim_error(fault: Exception) -> FlowsimError:
    if isinstance(fault, FlowsimError):
        return fault
    if error := machine_fault(fault):
        return error
    if isinstance(fault, MemoryError):
        return BudgetError.of(
            Code.MEMORY,
            f"the machine ran out of memory: {fault}".removesuffix(": "),
            help="free some memory, or set a `budget` that the machine can really give",
        )
    if isinstance(fault, OSError):
        place = Place(str(fault.filename)) if fault.filename else None
        return RunError.of(Code.DISK, fault.strerror or str(fault), place)
    return RunError.of(
        Code.ENGINE,
        f"unexpected {type(fault).__name__}: {fault}",
        help=f"this is likely a fault in flowsim; {DEBUG_VARIABLE}=1 shows where it arose",
    )
