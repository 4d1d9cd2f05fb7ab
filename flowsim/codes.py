"""The stable code of every diagnostic. A code is never renumbered or reused."""

from enum import Enum


class Code(Enum):
    """A kind of finding: its identifier and a one-line description."""

    FILE = "C001", "A file is missing or cannot be read as text."
    YAML = "C002", "The file is not valid YAML."
    DUPLICATE_KEY = "C003", "A key stands twice in one mapping."
    UNKNOWN_KEY = "C004", "A key is not part of the config format."
    MISSING_KEY = "C005", "A required key is absent."
    VALUE = "C006", "A value has the wrong type or is out of range."
    CONFLICT = "C007", "Two settings cannot be used together."
    FORMAT = "C008", "The file is written in a newer format."
    EXPRESSION = "C009", "An expression cannot be parsed or has no finite value."
    UNKNOWN_NAME = "C010", "A parameter, output or snapshot of that name does not exist."
    LIMIT = "C011", "An input is past a stated limit."
    USAGE = "C012", "A command-line option or argument is wrong."

    UNKNOWN_GATE = "G001", "No gate has that name."
    QUBIT = "G002", "A qubit is out of range or repeated, or a gate has the wrong number of them."
    ANGLES = "G003", "A gate has the wrong number of angles, or one that is not finite."
    MATRIX = "G004", "A matrix is not unitary or has the wrong shape."
    QASM = "G005", "An OpenQASM file is not valid."
    QASM_UNSUPPORTED = "G006", "An OpenQASM statement cannot be simulated."
    EDGES = "G007", "An edge list cannot be read."
    INITIAL_STATE = "G008", "A saved state does not fit the circuit."
    CHANNEL = "G009", "A noise channel is not physical."
    NOISE_UNMATCHED = "G010", "A noise rule, or a gate that it lists, matches nothing."
    NOISE_AMBIGUOUS = "G011", "A noise rule could mean more gates, or fewer."

    OBSERVABLE = "O001", "An observable cannot be read or does not fit the circuit."
    BITSTRING = "O002", "A bitstring or bit list does not fit the circuit."
    OUTPUT_UNAVAILABLE = "O003", "This circuit or method cannot give the output."

    MEMORY = "P001", "The run needs more memory than the budget or the machine allows."
    TIME = "P002", "The run passed its time budget."
    DEVICE = "P003", "The device is absent or cannot be used."
    LIBRARY = "P004", "An optional library is missing."
    RANKS = "P005", "The run cannot be spread over this number of ranks."

    ENGINE = "R001", "An engine failed."
    DISK = "R002", "A file could not be written."
    ARCHIVE = "R003", "A folder or zip file is not a usable archive."
    LOCKED = "R004", "Another run is using the folder."
    CLUSTER = "R005", "A cluster could not be started or reached."
    NOT_FINITE = "R006", "A result is too large for a floating-point number, or is not a number."

    EXPECT = "K001", "An output missed its expected value."
    FIDELITY = "K002", "The fidelity is not known to reach `min_fidelity`."
    VERIFY = "K003", "An archive's files do not match their hashes."
    CONVERGENCE = "K004", "A search with no stated `max_iterations` did not converge."
    SUMMARY = "K005", "A summary has no value, as when its fit is impossible."

    GROUND_STATE = "K006", "The search for a ground state did not converge."
    ACCURACY = "K007", "An output's error is above its `tolerance`."
    CROSS_CHECK = "K008", "A second method disagrees with an output."
    UNUSED_PARAMETER = "W001", "A parameter is never used."
    IGNORED_OPTION = "W002", "An option has no effect with these settings."
    TOLERANCE = "W003", "A tolerance is finer than the precision can meet."
    WEIGHT_IGNORED = "W004", "A gate on weighted edges does not use `weight`."
    TRUNCATED = "W005", "Truncation may have changed the results."
    MAY_NOT_FIT = "W006", "The worst case of an MPS run is larger than the limit."
    NOT_CONVERGED = "W007", "The optimiser stopped before it converged."
    REPEATED_EDGE = "W008", "An edge is listed more than once."
    EARLIER_RELEASE = "W009", "An archive was made by a release that read its inputs differently."
    POINTS_MISSING = "W010", "A summary lacks some of its points."
    DEGENERATE = "W011", "A ground state is degenerate, so outputs depend on which one was found."
    IDLE_NOISE = "W012", "A device's noise model has nothing for the circuit's delays."
    LOCAL_MINIMA = "W013", "Some of DMRG's starts ended in local minima, so a lower state may exist."

    def __init__(self, identifier: str, description: str) -> None:
        self.identifier = identifier
        self.description = description
