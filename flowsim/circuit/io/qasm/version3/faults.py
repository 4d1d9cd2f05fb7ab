"""Errors in an OpenQASM 3 program. The interpreter adds the place of the statement that it was running."""

from flowsim.codes import Code
from flowsim.errors import ConfigError


def invalid(message: str, help: str, code: Code = Code.QASM) -> ConfigError:
    return ConfigError.of(code, message, help=help)


def unsupported(message: str, help: str) -> ConfigError:
    return ConfigError.of(Code.QASM_UNSUPPORTED, message, help=help)


def timing(what: str) -> ConfigError:
    help = "remove it; to model waiting, write `delay[100ns]` and a `noise` rule after it"
    return unsupported(f"{what} is about timing, which flowsim does not simulate", help)


def pulses(what: str) -> ConfigError:
    help = "remove it, and define the gate with `gate`"
    return unsupported(f"{what} is about pulses, which flowsim does not simulate", help)


def depends_on_measurement(what: str) -> ConfigError:
    help = "choose between fixed values with `if` or `switch`"
    return unsupported(f"{what} must be known before the circuit runs, but depends on a measurement", help)
