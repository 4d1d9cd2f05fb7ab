"""The model of a whole config."""

from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args

from pydantic import create_model

from flowsim.config.schema.fields import (
    AS_LIST,
    AS_MAPPING,
    AS_SCALAR,
    BY_MAPPING,
    BY_SHAPE,
    Device,
    Number,
    OneOrMoreTexts,
    Section,
    Text,
    Words,
    key,
)
from flowsim.config.schema.models import (
    BudgetSection,
    CircuitSection,
    Draw,
    ExpectSection,
    NoiseItem,
    Observables,
    Optimisation,
    OutputSection,
    Range,
    SummarySection,
)
from flowsim.methods.method import Option
from flowsim.methods.registry import METHODS
from flowsim.records.settings import BitOrder, EngineName, Precision

DEFAULT_OUTPUTS = {"counts": {"counts": 1024}}
WHOLE_STUDY_KEYS = ("format", "name", "authors", "license", "extends", "steps")
"""Those that no step has of its own."""

_Definition: TypeAlias = Annotated[
    Annotated[Number, AS_SCALAR] | Annotated[list[Number], AS_LIST] | Annotated[Draw, AS_MAPPING], BY_SHAPE
]
_Axis: TypeAlias = Annotated[Annotated[list[Any], AS_SCALAR] | Annotated[Range, AS_MAPPING], BY_MAPPING]
_Sweep: TypeAlias = Annotated[
    Annotated[dict[str, _Axis], AS_MAPPING]
    | Annotated[list[dict[str, Any]], AS_LIST]
    | Annotated[str, AS_SCALAR],
    BY_SHAPE,
]
_PRECISIONS = Words(get_args(Precision), (("complex128", "double"), ("complex64", "single")))


class _SharedKeys(Section):
    format: Literal[1] = key("The config format.", 1)
    name: Text | None = key("The experiment's name. By default, the file's stem.")
    description: Text | None = key("Recorded in the archive.")
    authors: OneOrMoreTexts | None = key("A name or a list of names, recorded in the archive.")
    license: Text | None = key("The licence of the results, such as `CC-BY-4.0`, recorded in the archive.")
    extends: Text | None = key("A base config. Mappings merge, anything else replaces, and `null` removes.")
    parameters: dict[str, _Definition] = key(
        "Names for numbers, expressions, lists of them, or drawn lists. `theta(3)` is an item of a list.", {}
    )
    observables: dict[str, Observables] | None = key(
        "Names for Hamiltonians and other observables. Each is a Pauli sum, a mapping, or a list to add up."
    )
    circuit: CircuitSection | None = key("What to simulate.")
    noise: list[NoiseItem] = key("Channels after gates, and readout errors.", [])
    outputs: dict[str, OutputSection] = key(
        "What to compute, by name. By default, `counts: {counts: 1024}`.", {}
    )
    sweep: _Sweep | None = key(
        "A grid over parameters and dotted config keys, the last key fastest, each with a list of values or "
        "a range. Or a list of mappings, or a CSV file, with one item or row for each point."
    )
    minimize: Optimisation | None = key("Vary parameters to make an output least.")
    maximize: Optimisation | None = key("Vary parameters to make an output greatest.")
    summaries: dict[str, SummarySection] | None = key("Means, extremes and extrapolations over the sweep.")
    expect: dict[str, ExpectSection] = key("Checks on the outputs and summaries, by their names.", {})
    steps: dict[str, Any] | None = key("Named runs, each merged over the other keys as `extends` merges.")
    start: Text | None = key("In a step: the step whose parameters to take, its optimum included.")
    method: Annotated[str, Words(("auto", *METHODS))] = key(
        "`auto` takes for each output the quickest exact method that fits, or else an approximate one.",
        "auto",
    )
    precision: Annotated[str, _PRECISIONS] = key("16 or 8 bytes for each amplitude.", "double")
    device: Device = key("`auto`, `cpu`, `gpu` or `gpu:N`.", "auto")
    engine: Annotated[str, Words(get_args(EngineName))] = key(
        "flowsim's own kernels, or NVIDIA's cuStateVec, cuTensorNet and cuPauliProp.", "native"
    )
    budget: BudgetSection | None = key("Limits on memory, time and threads.")
    trajectories: Number = key("How many runs a noisy expectation averages, unless by density matrix.", 1000)
    seed: Number = key("Fixes random circuits, drawn parameters and shots.", 0)
    bit_order: Annotated[str, Words(get_args(BitOrder))] = key(
        "Where the first bit stands in every bitstring read or written. Qiskit's is `zero_right`.",
        "zero_left",
    )


def declared_options(options: Any) -> Iterator[tuple[str, Option, Any]]:
    """The name, the declaration and the default of each key of a method's section."""
    return (
        (one.name, one.metadata[Option], one.default) for one in fields(options) if Option in one.metadata
    )


def _section(options: Any) -> Any:
    keys: dict[str, Any] = {
        name: (
            Annotated[str, Words(option.words)] if option.words else Number | None,
            key(option.doc, default),
        )
        for name, option, default in declared_options(options)
    }
    name = options.__name__.replace("Options", "Section")
    return create_model(name, __base__=Section, __doc__=options.__doc__, **keys)


METHOD_SECTIONS = {name: _section(method.Options) for name, method in METHODS.items() if method.Options}

if TYPE_CHECKING:
    Config: TypeAlias = _SharedKeys
else:
    Config = create_model(
        "Config",
        __base__=_SharedKeys,
        __doc__="A flowsim experiment. Only `circuit` is required.",
        **{
            name: (one | None, key(f"Options for `method: {name}`.")) for name, one in METHOD_SECTIONS.items()
        },
    )


def as_data(value: Any) -> Any:
    """A model as plain data, with its defaults and without what is absent."""
    if isinstance(value, Section):
        items = zip(value.known_keys(), vars(value).values(), strict=True)
        data = {key: item if key == "gates" else as_data(item) for key, item in items if item is not None}
        return {key: item for key, item in data.items() if item != {} or key not in METHOD_SECTIONS}
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    return [as_data(item) for item in value] if isinstance(value, list) else value
