"""The sections of a config. These models check its shape, and generate its JSON Schema and reference page."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args

from pydantic import ConfigDict, create_model

from flowsim.circuit.generators import GENERATORS
from flowsim.circuit.io.formats import CIRCUIT_FORMATS
from flowsim.config.schema.fields import (
    AS_LIST,
    AS_MAPPING,
    AS_SCALAR,
    BY_LIST,
    BY_MAPPING,
    BY_SHAPE,
    FlagOrText,
    Number,
    Numbers,
    OneOrMoreTexts,
    Section,
    Text,
    Words,
    key,
    required,
)
from flowsim.outputs.registry import KINDS
from flowsim.records.settings import FitKind, Optimizer

MATRIX_ORDERS = ("textbook", "qiskit")


_Order: TypeAlias = Annotated[str, Words(MATRIX_ORDERS)]
_ORDER = (
    "Required on several qubits: the first qubit listed is the highest bit of the matrix index (`textbook`) "
    "or the lowest (`qiskit`)."
)


class Draw(Section):
    """A list of numbers drawn from the seed and the parameter's name."""

    size: Number = required("How many numbers.")
    uniform: list[Number] | None = key("The lowest and the highest value, as `[low, high]`.")
    normal: list[Number] | None = key("In its place: `[mean, standard deviation]`.")


class Lattice(Section):
    """The edges of a lattice, or of a graph that is drawn from the seed. Give one kind."""

    grid: list[Number] | None = key("`[rows, columns]`, with the qubits numbered row by row.")
    heavy_hex: Number | None = key("IBM's heavy-hexagon lattice of 23, 65, 127, 209, 311, 433, … qubits.")
    regular: Number | None = key("A random graph in which every qubit has this many neighbours.")
    random: Number | None = key("A random graph in which each pair has an edge with this probability.")
    periodic: bool | None = key("With `true`, the rows and columns of a `grid` close into rings.")


class Trotter(Section):
    """A product formula, with the terms in the order in which they are written."""

    steps: Number = key("How many equal steps.", 1)
    order: Number = key("1, 2 or 4.", 1)


class GateItem(Section):
    """One item of `gates`: a gate's name with its qubits, and any of these keys."""

    model_config = ConfigDict(extra="allow")

    params: Numbers | None = key(
        "The gate's angles. For a one-angle gate, a list gives one angle for each group of qubits."
    )
    controls: Numbers | None = key("Further qubits that must be 1 for the gate to act.")
    matrix: list[list[Any]] | str | None = key(
        "For `unitary`: its rows, or a `.npy` file. An entry may read `1j/sqrt(2)` or `[re, im]`."
    )
    order: _Order | None = key(_ORDER)
    repeat: Number | None = key("In place of a gate: how often to run the item's own `gates`.")
    variable: Text | None = key("For `repeat`: a name for the turn, counted from 0.", alias="as")
    gates: list["GateItem"] | None = key("For `repeat` and `inverse`: the body.")
    inverse: bool | None = key("With `true`, the inverse of the gate, or of the item's own `gates`.")
    time: Number | None = key("For `evolve`: t.")
    dt: Number | None = key("For `snapshot`: the time that the gates since the last one stand for.")
    duration: Number | None = key("For `delay`: how long, as in `50 us`.")
    trotter: Trotter | None = key("For `evolve`: gates in place of the exact evolution.")


_Edges: TypeAlias = Annotated[
    Annotated[list[list[Number]], AS_LIST] | Annotated[Text, AS_SCALAR] | Annotated[Lattice, AS_MAPPING],
    BY_SHAPE,
]


class StepOutput(Section):
    """A state that an earlier step of the study saved."""

    step: Text = required("The step's name.")
    output: Text = required("The name of its `state` output.")


_State: TypeAlias = Annotated[Annotated[Text, AS_SCALAR] | Annotated[StepOutput, AS_MAPPING], BY_MAPPING]


class InitialState(Section):
    """A ground state, or a state that an earlier step of the study saved."""

    ground_state: Text | None = key("An observable's name, or a Pauli sum.")
    max_iterations: Number | None = key(
        "The Lanczos steps or DMRG sweeps after which that search gives up: 5,000 or 100 by default. "
        "DMRG compares up to half as many starts."
    )
    step: Text | None = key("In place of `ground_state`: a step's name.")
    output: Text | None = key("The name of that step's `state` output.")


_Start: TypeAlias = Annotated[Annotated[Text, AS_SCALAR] | Annotated[InitialState, AS_MAPPING], BY_MAPPING]


class CircuitSection(Section):
    """The circuit, from one source: `file`, `qasm`, `generator`, `gates` or `saved`."""

    file: Text | None = key("A file of OpenQASM, QPY, Stim, qsim text or Cirq JSON.")
    format: Annotated[str, Words(CIRCUIT_FORMATS)] | None = key(
        "That of `file`, where neither its extension nor its first line tells."
    )
    qasm: Text | None = key("An OpenQASM 2 or 3 file. Its `input`s take the parameters of their names.")
    u_phase: Annotated[str, Words(("openqasm", "qiskit"))] | None = key(
        "Whose global phases `U`, `u2` and `u3` have in OpenQASM 3. Required where that matters."
    )
    generator: Annotated[str, Words(tuple(GENERATORS))] | None = key("A family of circuits.")
    saved: Text | None = key("The JSON file in which an archive keeps a circuit that came from Qiskit.")
    qubits: Number | None = key("The number of qubits, for `generator` and `gates`.")
    depth: Number | None = key("The layers of a random `generator`.")
    edges: _Edges | None = key(
        "For gates on `edges`, and for `maxcut`: a list of pairs, a file with a pair on each line, or a "
        "lattice. A third number after a pair is its weight."
    )
    initial_state: _Start | None = key("To start from: a saved state, a `.npy` vector, or a mapping.")
    # Each item is checked as it is built, which is several times faster than a pass through `GateItem`.
    gates: list[Any] | None = key("The gates, in the order in which they act.")


_Pauli: TypeAlias = Annotated[str, Words(("x", "y", "z"))]


class Observable(Section):
    """An observable that is not written out. Give one of the keys."""

    observable: Text | None = key("A name from `observables`.")
    sum: Text | None = key("A Pauli sum in `i`, or in `i` and `j`, such as `-Z(i) Z(j)`.")
    over: Any = key(
        "For `sum`: `all`, or some qubits, for `i`; `chain`, `ring`, `edges` (with `weight`), `pairs` "
        "(all with i < j) or a list of pairs, for `i` and `j`."
    )
    file: Text | None = key(
        "A file with a term on each line, or [as another program wrote it](files.md#hamiltonians)."
    )
    dataset: Text | None = key("For an HDF5 `file` that holds several: which one.")
    mean: _Pauli | None = key("The mean of this Pauli over all qubits.")
    each: _Pauli | None = key("This Pauli on each qubit: the value is a list.")


class BitstringFile(Section):
    """Bitstrings that are not written out."""

    file: Text = required("A file with one on each line, perhaps with its count; or their counts as JSON.")


_Observable: TypeAlias = Annotated[Annotated[Text, AS_SCALAR] | Annotated[Observable, AS_MAPPING], BY_MAPPING]
Observables: TypeAlias = Annotated[
    Annotated[Text, AS_SCALAR] | Annotated[Observable, AS_MAPPING] | Annotated[list[_Observable], AS_LIST],
    BY_SHAPE,
]
_OUTPUT_VALUES: dict[str, Any] = {
    "number": Number,
    "qubits": Numbers,
    "text": Text,
    "state": _State,
    "file": Annotated[Annotated[Text, AS_SCALAR] | Annotated[BitstringFile, AS_MAPPING], BY_MAPPING],
    "bitstrings": Annotated[
        Annotated[list[Text], AS_LIST] | Annotated[Text, AS_SCALAR] | Annotated[BitstringFile, AS_MAPPING],
        BY_SHAPE,
    ],
    "observable": Observables,
    "true": Literal[True],
}


class _OutputOptions(Section):
    qubits: Numbers | None = key(
        "For `counts`, `probabilities`, `xeb` and `correlations`: only these qubits, in this order."
    )
    bits: Numbers | None = key("For the first three of those: only these classical bits, in this order.")
    shots: Number | None = key(
        "For `expectation`: estimate it from this many shots of each group of terms that share a basis."
    )
    connected: bool | None = key("For `correlations`: with `true`, less the products of the means.")
    order: Number | None = key("For `entropy`: Rényi's of this order. The default, 1, is von Neumann's.")
    tolerance: Number | None = key("Refine an approximation until its error is below this, or exit 4.")
    cross_check: bool | None = key(
        "With `true`, a second method gives it too, and the run exits 4 if they disagree."
    )
    at: Text | None = key("A snapshot's name. The value is then a list, with an item for each pass.")


if TYPE_CHECKING:
    OutputSection: TypeAlias = _OutputOptions
else:
    OutputSection = create_model(
        "Output",
        __base__=Section,
        __doc__="One kind of output, with the keys that go with it.",
        **{name: (_OUTPUT_VALUES[kind.written_as] | None, key(kind.doc)) for name, kind in KINDS.items()},
        **{name: (one.annotation, one) for name, one in _OutputOptions.model_fields.items()},
    )


class Thermal(Section):
    """Relaxation during a gate. Give all three times a unit (`50 us`, `100 ns`), or none."""

    t1: Number = required("The time in which an excitation decays, or `.inf`.")
    t2: Number = required("The time in which coherence decays; at most twice `t1`.")
    duration: Number | None = key("How long the gate takes. After a `delay`, that delay's own counts.")


class NoiseItem(Section):
    """One rule: `after` with one channel, `readout`, or `model`. Rules apply in order."""

    after: OneOrMoreTexts | None = key(
        "The gates that the channel follows; also `reset`, `measure` and `delay`."
    )
    qubits: Numbers | None = key("Only gates that lie within these qubits, or only their readout.")
    operands: list[Number] | None = key("Only the gate on exactly these qubits, in this order.")
    inside: bool | None = key(
        "Whether it also follows its gates inside definitions and subcircuits. Required if any are there."
    )
    optional: bool | None = key(
        "With `true`, it is no error if the rule, or a gate that it lists, matches nothing."
    )
    depolarizing: Number | None = key("p in ρ → (1 − p) ρ + p I/d, over all of the gate's qubits.")
    bit_flip: Number | None = key("The probability of X on each of the gate's qubits.")
    phase_flip: Number | None = key("The probability of Z on each of the gate's qubits.")
    amplitude_damping: Number | None = key("The probability that 1 decays to 0.")
    phase_damping: Number | None = key("λ, which scales coherences by √(1 − λ).")
    pauli: dict[str, Number] | None = key(
        "The probability of each Pauli error, as in `{XI: 0.01, ZZ: 0.002}`."
    )
    thermal: Thermal | None = key("Relaxation by T1 and T2.")
    kraus: list[Any] | str | None = key("A list of Kraus operators, or one `.npy` file that holds them all.")
    order: _Order | None = key(_ORDER)
    readout: Numbers | None = key("The probability of reading a wrong bit, or `[p(1|0), p(0|1)]`.")
    model: Text | None = key(
        "A device's noise as JSON: Aer's `NoiseModel.to_dict()`, or IBM's backend properties."
    )
    scale: Number | None = key("For `model`: a factor on its noise, 1 by default.")
    dt: Number | None = key(
        "For `model` and `thermal`: the device's sample time, if delays are counted in it."
    )


class BudgetSection(Section):
    """Limits that the run never passes. Sizes read `8 GiB`, `8GB` or `80%`; the default is what is free."""

    host_memory: Number | None = key("The whole process, for each worker or rank.")
    device_memory: Number | None = key("All that the process holds on the GPU, its context included.")
    workspace: Number | None = key("The scratch part of either memory.")
    time: Number | None = key("Stop after this long, as in `30 min` or `2h`. Finished points are kept.")
    threads: Number | None = key("CPU threads, for BLAS too.")


class Range(Section):
    """Evenly spaced values for a key of `sweep`, with both ends included."""

    start: Number = required("The first value.", alias="from")
    to: Number = required("The last value.")
    points: Number = required("How many values.")


_WarmStart: TypeAlias = Annotated[Annotated[FlagOrText, AS_SCALAR] | Annotated[list[Text], AS_LIST], BY_LIST]


class Optimisation(Section):
    """A search for an output's least or greatest value. All outputs are then those at the optimum."""

    output: Text = required("The name of an output that is one real number.")
    over: OneOrMoreTexts | None = key("The parameters to vary. By default, all that stand only in angles.")
    optimizer: Annotated[str, Words(get_args(Optimizer))] | None = key(
        "By default flowsim chooses, and says which. `spsa` is for sampled objectives."
    )
    max_iterations: Number | None = key(
        "The optimiser stops after this many iterations. Without it, a search that does not converge exits 4."
    )
    bounds: dict[str, list[Number]] | None = key(
        "`[low, high]` for any of the parameters. `.inf` is no limit."
    )
    restarts: Number | None = key("Keep the best of this many searches. All but one start from fresh draws.")
    warm_start: _WarmStart | None = key(
        "With `true`, a point starts from the optimum of the one before it along the sweep's last key. "
        "Or name the swept keys to go along."
    )


class SummarySection(Section):
    """One of `mean`, `min`, `max` and `extrapolate`, each of which names an output or an earlier summary."""

    mean: Text | None = key("Its mean, with the standard error from the scatter.")
    min: Text | None = key("Its least value.")
    max: Text | None = key("Its greatest value.")
    extrapolate: Text | None = key("Its value at `to`, by a least-squares fit.")
    over: OneOrMoreTexts = required("The swept keys to sum up over. Each setting of the others gets a row.")
    to: Number | None = key("For `extrapolate`: where to, 0 by default. `.inf` fits in 1/x.")
    fit: Annotated[str, Words(get_args(FitKind))] | None = key("For `extrapolate`: `linear` by default.")
    asymptote: Number | None = key("For `fit: exponential`: the value that it decays to, if that is known.")


class ExpectSection(Section):
    """What an output should be. A miss keeps the results and exits 4."""

    value: Any = key(
        "The expected value, shaped like the output: a number, a list, or a mapping of bitstrings."
    )
    values: list[Any] | None = key("One such value for each sweep point, or each row of a summary.")
    atol: Number | None = key("The absolute tolerance.")
    rtol: Number | None = key("The tolerance relative to the expected value.")
    sigmas: Number | None = key("For a sampled value, the tolerance in standard errors.")
    min: Number | None = key("The lowest value that passes.")
    max: Number | None = key("The highest value that passes.")
