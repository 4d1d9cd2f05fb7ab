"""The config format. These models check a config's shape, and generate its JSON Schema and reference page."""

from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import ConfigDict, Field

from flowsim.circuit.generators import GENERATORS
from flowsim.config.fields import (
    AS_LIST,
    AS_MAPPING,
    AS_SCALAR,
    BY_LIST,
    BY_MAPPING,
    BY_SHAPE,
    Device,
    Number,
    Numbers,
    OneOrMoreTexts,
    Section,
    Text,
    Words,
)
from flowsim.records.settings import BitOrder, EngineName, Method, Precision

SVD_DRIVERS = ("auto", "gram", "gesvd", "gesdd", "gesvdj", "gesvdp")
MATRIX_ORDERS = ("textbook", "qiskit")
DEFAULT_OUTPUTS = {"counts": {"counts": 1024}}


def _key(description: str, default: Any = None, alias: str | None = None) -> Any:
    return Field(default, description=description, alias=alias)


def _required(description: str, alias: str | None = None) -> Any:
    return Field(description=description, alias=alias)


_Order: TypeAlias = Annotated[str, Words(MATRIX_ORDERS)]
_ORDER = (
    "Required on several qubits: the first qubit listed is the highest bit of the matrix index (`textbook`) "
    "or the lowest (`qiskit`)."
)


class Draw(Section):
    """A list of numbers drawn from the seed and the parameter's name."""

    size: Number = _required("How many numbers.")
    uniform: list[Number] = _required("The lowest and the highest value, as `[low, high]`.")


class Lattice(Section):
    """The edges of a lattice. Give one of the keys."""

    grid: list[Number] | None = _key("`[rows, columns]`, with the qubits numbered row by row.")
    heavy_hex: Number | None = _key("IBM's heavy-hexagon lattice of 23, 65, 127, 209, 311, 433, … qubits.")


class GateItem(Section):
    """One item of `gates`: a gate's name with its qubits, and any of these keys."""

    model_config = ConfigDict(extra="allow")

    params: Numbers | None = _key(
        "The gate's angles. For a one-angle gate, a list gives one angle for each group of qubits."
    )
    controls: Numbers | None = _key("Further qubits that must be 1 for the gate to act.")
    matrix: list[list[Any]] | str | None = _key(
        "For `unitary`: its rows, or a `.npy` file. An entry may read `1j/sqrt(2)` or `[re, im]`."
    )
    order: _Order | None = _key(_ORDER)
    repeat: Number | None = _key("In place of a gate: how often to run the item's own `gates`.")
    variable: Text | None = _key("For `repeat`: a name for the turn, counted from 0.", alias="as")
    gates: list["GateItem"] | None = _key("For `repeat`: the body of the loop.")


_Edges: TypeAlias = Annotated[
    Annotated[list[list[Number]], AS_LIST] | Annotated[Text, AS_SCALAR] | Annotated[Lattice, AS_MAPPING],
    BY_SHAPE,
]


class CircuitSection(Section):
    """The circuit, from one source: `qasm`, `generator`, `gates` or `saved`."""

    qasm: Text | None = _key("An OpenQASM 2 or 3 file. Its `input`s take the parameters of their names.")
    generator: Annotated[str, Words(tuple(GENERATORS))] | None = _key("A family of circuits.")
    saved: Text | None = _key("The JSON file in which an archive keeps a circuit that came from Qiskit.")
    qubits: Number | None = _key("The number of qubits, for `generator` and `gates`.")
    depth: Number | None = _key("The layers of a random `generator`.")
    edges: _Edges | None = _key(
        "For gates on `edges`, and for `maxcut`: a list of pairs, a file with a pair on each line, or a "
        "lattice. A third number after a pair is its weight."
    )
    initial_state: Text | None = _key("A state that a run saved, or a `.npy` vector, to start from.")
    # Each item is checked as it is built, which is several times faster than a pass through `GateItem`.
    gates: list[Any] | None = _key("The gates, in the order in which they act.")


_Pauli: TypeAlias = Annotated[str, Words(("x", "y", "z"))]


class Observable(Section):
    """An observable that is not written out. Give one of the keys."""

    file: Text | None = _key("A file with a term on each line. OpenFermion's printed form is read too.")
    mean: _Pauli | None = _key("The mean of this Pauli over all qubits.")
    each: _Pauli | None = _key("This Pauli on each qubit: the value is a list.")


_Bitstrings: TypeAlias = Annotated[Annotated[list[Text], AS_LIST] | Annotated[Text, AS_SCALAR], BY_LIST]
_Observable: TypeAlias = Annotated[Annotated[Text, AS_SCALAR] | Annotated[Observable, AS_MAPPING], BY_MAPPING]


class Output(Section):
    """One request: one of the first six keys, and any of the others."""

    counts: Number | None = _key("This many shots of the measured bits.")
    probabilities: _Bitstrings | None = _key("The probabilities of these bitstrings, or of `all`.")
    expectation: _Observable | None = _key("A Pauli sum such as `0.5 Z0 Z1 - X2`, `maxcut`, or a mapping.")
    amplitudes: _Bitstrings | None = _key("The amplitudes of these bitstrings over all qubits.")
    entropy: Numbers | None = _key("The von Neumann entropy of these qubits, in bits.")
    state: Literal[True] | None = _key("Save the state in the archive.")
    qubits: Numbers | None = _key("For `counts` and `probabilities`: only these qubits, in this order.")
    bits: Numbers | None = _key("For `counts` and `probabilities`: only these classical bits, in this order.")
    at: Text | None = _key("A snapshot's name. The value is then a list, with an item for each pass.")


class Thermal(Section):
    """Relaxation during a gate. Give all three times a unit (`50 us`, `100 ns`), or none."""

    t1: Number = _required("The time in which an excitation decays.")
    t2: Number = _required("The time in which coherence decays; at most twice `t1`.")
    duration: Number = _required("How long the gate takes.")


class NoiseItem(Section):
    """One rule: `after` with one channel, or `readout`. Rules apply in order."""

    after: OneOrMoreTexts | None = _key("The gate, or gates, that the channel follows, named as written.")
    qubits: Numbers | None = _key("Only gates that lie within these qubits, or only their readout.")
    depolarizing: Number | None = _key("p in ρ → (1 − p) ρ + p I/d, over all of the gate's qubits.")
    bit_flip: Number | None = _key("The probability of X on each of the gate's qubits.")
    phase_flip: Number | None = _key("The probability of Z on each of the gate's qubits.")
    amplitude_damping: Number | None = _key("The probability that 1 decays to 0.")
    phase_damping: Number | None = _key("λ, which scales coherences by √(1 − λ).")
    thermal: Thermal | None = _key("Relaxation by T1 and T2.")
    kraus: list[Any] | str | None = _key("A list of Kraus operators, or one `.npy` file that holds them all.")
    order: _Order | None = _key(_ORDER)
    readout: Numbers | None = _key("The probability of reading a wrong bit, or `[p(1|0), p(0|1)]`.")


class BudgetSection(Section):
    """Limits that the run never passes. Sizes read `8 GiB`, `8GB` or `80%`; the default is what is free."""

    host_memory: Number | None = _key("The whole process, for each worker or rank.")
    device_memory: Number | None = _key("All that the process holds on the GPU, its context included.")
    workspace: Number | None = _key("The scratch part of either memory.")
    time: Number | None = _key("Stop after this long, as in `30 min` or `2h`. Finished points are kept.")
    threads: Number | None = _key("CPU threads, for BLAS too.")


class MpsSection(Section):
    """How a matrix product state is truncated."""

    max_bond: Number | None = _key("The largest bond dimension. By default the budget sets it.")
    cutoff: Number | None = _key("The weight that one split may drop: 1e-16 by default, 1e-12 in single.")
    min_fidelity: Number | None = _key(
        "The run exits 4 if the fidelity estimate falls below this. With no `max_bond` it is 0.99."
    )
    svd: Annotated[str, Words(SVD_DRIVERS)] = _key("How a pair of tensors is split.", "auto")


class Range(Section):
    """Evenly spaced values for a key of `sweep`, with both ends included."""

    start: Number = _required("The first value.", alias="from")
    to: Number = _required("The last value.")
    points: Number = _required("How many values.")


class Optimisation(Section):
    """A search for an output's least or greatest value. All outputs are then those at the optimum."""

    output: Text = _required("The name of an `expectation` output that is one number.")
    over: OneOrMoreTexts | None = _key("The parameters to vary. By default, all that stand only in angles.")
    optimizer: Annotated[str, Words(("l-bfgs-b", "cobyla", "nelder-mead"))] | None = _key(
        "SciPy's method. By default flowsim chooses, and says which."
    )
    max_iterations: Number = _key("The optimiser stops after this many iterations.", 200)


class Expectation(Section):
    """What an output should be. A miss keeps the results and exits 4."""

    value: Any = _key(
        "The expected value, shaped like the output: a number, a list, or a mapping of bitstrings."
    )
    values: list[Any] | None = _key("One such value for each sweep point.")
    atol: Number | None = _key("The absolute tolerance.")
    rtol: Number | None = _key("The tolerance relative to the expected value.")
    sigmas: Number | None = _key("For a sampled value, the tolerance in standard errors.")
    min: Number | None = _key("The lowest value that passes.")
    max: Number | None = _key("The highest value that passes.")


Definition: TypeAlias = Annotated[
    Annotated[Number, AS_SCALAR] | Annotated[list[Number], AS_LIST] | Annotated[Draw, AS_MAPPING], BY_SHAPE
]
_Axis: TypeAlias = Annotated[Annotated[list[Any], AS_SCALAR] | Annotated[Range, AS_MAPPING], BY_MAPPING]
_Sweep: TypeAlias = Annotated[
    Annotated[dict[str, _Axis], AS_SCALAR] | Annotated[list[dict[str, Any]], AS_LIST], BY_LIST
]
_PRECISIONS = Words(get_args(Precision), (("complex128", "double"), ("complex64", "single")))


class Config(Section):
    """A flowsim experiment. Only `circuit` is required."""

    format: Literal[1] = _key("The config format.", 1)
    name: Text | None = _key("The experiment's name. By default, the file's stem.")
    description: Text | None = _key("Recorded in the archive.")
    authors: OneOrMoreTexts | None = _key("A name or a list of names, recorded in the archive.")
    license: Text | None = _key("The licence of the results, such as `CC-BY-4.0`, recorded in the archive.")
    extends: Text | None = _key("A base config. Mappings merge, anything else replaces, and `null` removes.")
    parameters: dict[str, Definition] = _key(
        "Names for numbers, expressions, lists of them, or drawn lists. `theta(3)` is an item of a list.", {}
    )
    circuit: CircuitSection | None = _key("What to simulate.")
    noise: list[NoiseItem] = _key("Channels after gates, and readout errors.", [])
    outputs: dict[str, Output] = _key("What to compute, by name. By default, `counts: {counts: 1024}`.", {})
    sweep: _Sweep | None = _key(
        "A grid over parameters and dotted config keys, the last key fastest, each with a list of values or "
        "a range. Or a list of mappings, one for each point."
    )
    minimize: Optimisation | None = _key("Vary parameters to make an output least.")
    maximize: Optimisation | None = _key("Vary parameters to make an output greatest.")
    expect: dict[str, Expectation] = _key("Checks on the outputs, by their names.", {})
    method: Annotated[str, Words(("auto", *get_args(Method)))] = _key(
        "`auto` takes the cheapest exact method that fits, or else `mps`, and says why.", "auto"
    )
    precision: Annotated[str, _PRECISIONS] = _key("16 or 8 bytes for each amplitude.", "double")
    device: Device = _key("`auto`, `cpu`, `gpu` or `gpu:N`.", "auto")
    engine: Annotated[str, Words(get_args(EngineName))] = _key(
        "flowsim's own kernels, or NVIDIA's cuStateVec and cuTensorNet.", "native"
    )
    budget: BudgetSection | None = _key("Limits on memory, time and threads.")
    mps: MpsSection | None = _key("Options for `method: mps`.")
    trajectories: Number = _key("How many runs a noisy expectation averages, unless by density matrix.", 1000)
    seed: Number = _key("Fixes random circuits, drawn parameters and shots.", 0)
    bit_order: Annotated[str, Words(get_args(BitOrder))] = _key(
        "Where the first bit stands in every bitstring read or written. Qiskit's is `zero_right`.",
        "zero_left",
    )


def as_data(value: Any) -> Any:
    """A model as plain data, with its defaults and without what is absent."""
    if isinstance(value, Section):
        fields = zip(value.known_keys(), vars(value).values(), strict=True)
        return {key: item if key == "gates" else as_data(item) for key, item in fields if item is not None}
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    return [as_data(item) for item in value] if isinstance(value, list) else value
