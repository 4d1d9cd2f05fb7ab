"""The stated limits on circuits, and the refusal past one."""

from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

MAX_QUBITS = 100_000
MAX_BITS = 1_000_000
MAX_OPERATIONS = 5_000_000
"""Gates, measurements and channels, once loops and gate definitions are expanded."""
MAX_NESTING = 64
"""Brackets, blocks, gate definitions, subroutine calls or includes inside one another."""
MAX_LOOP_TURNS = 10_000
"""Turns of one `while` loop, in one shot."""
MAX_MATRIX_QUBITS = 10
"""The width of a gate that is held as a dense matrix."""
MAX_CHANNEL_QUBITS = 5
MAX_EVOLUTION = 10_000_000
"""The time of one `evolve`, times the sum of its absolute coefficients."""
MAX_DEFINITIONS = 10_000
"""Gate definitions in one OpenQASM program."""
MAX_INCLUDES = 1_000
MAX_INTEGER_BITS = 4_096
"""The width of an integer that an OpenQASM 3 program computes."""
MAX_ARRAY_ITEMS = 100_000
MAX_IDLE_STEPS = 150_000
"""Statements that expanding an OpenQASM 3 program may run, beyond 20 for each operation that it makes."""
MAX_PARSED_CHARACTERS = 2_000_000
"""The text of an OpenQASM 3 program, leaving out its runs of plain gates and measurements."""


def past_limit(what: str, limit: int, place: Place | None, help: str = "") -> ConfigError:
    """The refusal of an input that holds more than `limit` of `what`.

    >>> print(past_limit("qubits", 100_000, None))
    error[C011] the circuit passes the limit of 100,000 qubits
    """
    return ConfigError.of(Code.LIMIT, f"the circuit passes the limit of {limit:,} {what}", place, help)


def too_many_operations(place: Place | None) -> ConfigError:
    """The refusal of a circuit past MAX_OPERATIONS."""
    help = "loops and gate definitions count as expanded: shorten them, or split the run with a saved state"
    return past_limit("operations", MAX_OPERATIONS, place, help)


def too_long_evolution(size: float, place: Place | None) -> ConfigError:
    """The refusal of an `evolve` past MAX_EVOLUTION."""
    message = f"the time times the summed coefficients is {size:.3g}, past the limit of {MAX_EVOLUTION:,}"
    return ConfigError.of(Code.LIMIT, message, place, "give both in the same units, with ħ = 1")


def too_deep(place: Place | None) -> ConfigError:
    """The refusal of a circuit past MAX_NESTING."""
    return past_limit("levels of nesting", MAX_NESTING, place, "write it flatter, in several steps")


def check_width(qubits: int, bits: int, place: Place | None) -> None:
    """Refuse a circuit that declares too many qubits or classical bits."""
    if qubits > MAX_QUBITS:
        raise past_limit("qubits", MAX_QUBITS, place, "declare only the qubits that it uses")
    if bits > MAX_BITS:
        raise past_limit("classical bits", MAX_BITS, place, "declare only the bits that it uses")
