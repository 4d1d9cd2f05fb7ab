"""The model of a whole config."""

from typing import Annotated, Any, Literal, TypeAlias, get_args

from flowsim.config.fields import (
    AS_LIST,
    AS_MAPPING,
    AS_SCALAR,
    BY_LIST,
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
from flowsim.config.models import (
    BudgetSection,
    CircuitSection,
    Draw,
    Expectation,
    MpsSection,
    NoiseItem,
    Optimisation,
    Range,
)
from flowsim.config.outputs import Output
from flowsim.records.settings import BitOrder, EngineName, Method, Precision

DEFAULT_OUTPUTS = {"counts": {"counts": 1024}}

_Definition: TypeAlias = Annotated[
    Annotated[Number, AS_SCALAR] | Annotated[list[Number], AS_LIST] | Annotated[Draw, AS_MAPPING], BY_SHAPE
]
_Axis: TypeAlias = Annotated[Annotated[list[Any], AS_SCALAR] | Annotated[Range, AS_MAPPING], BY_MAPPING]
_Sweep: TypeAlias = Annotated[
    Annotated[dict[str, _Axis], AS_SCALAR] | Annotated[list[dict[str, Any]], AS_LIST], BY_LIST
]
_PRECISIONS = Words(get_args(Precision), (("complex128", "double"), ("complex64", "single")))


class Config(Section):
    """A flowsim experiment. Only `circuit` is required."""

    format: Literal[1] = key("The config format.", 1)
    name: Text | None = key("The experiment's name. By default, the file's stem.")
    description: Text | None = key("Recorded in the archive.")
    authors: OneOrMoreTexts | None = key("A name or a list of names, recorded in the archive.")
    license: Text | None = key("The licence of the results, such as `CC-BY-4.0`, recorded in the archive.")
    extends: Text | None = key("A base config. Mappings merge, anything else replaces, and `null` removes.")
    parameters: dict[str, _Definition] = key(
        "Names for numbers, expressions, lists of them, or drawn lists. `theta(3)` is an item of a list.", {}
    )
    circuit: CircuitSection | None = key("What to simulate.")
    noise: list[NoiseItem] = key("Channels after gates, and readout errors.", [])
    outputs: dict[str, Output] = key("What to compute, by name. By default, `counts: {counts: 1024}`.", {})
    sweep: _Sweep | None = key(
        "A grid over parameters and dotted config keys, the last key fastest, each with a list of values or "
        "a range. Or a list of mappings, one for each point."
    )
    minimize: Optimisation | None = key("Vary parameters to make an output least.")
    maximize: Optimisation | None = key("Vary parameters to make an output greatest.")
    expect: dict[str, Expectation] = key("Checks on the outputs, by their names.", {})
    method: Annotated[str, Words(("auto", *get_args(Method)))] = key(
        "`auto` takes the cheapest exact method that fits, or else `mps`, and says why.", "auto"
    )
    precision: Annotated[str, _PRECISIONS] = key("16 or 8 bytes for each amplitude.", "double")
    device: Device = key("`auto`, `cpu`, `gpu` or `gpu:N`.", "auto")
    engine: Annotated[str, Words(get_args(EngineName))] = key(
        "flowsim's own kernels, or NVIDIA's cuStateVec and cuTensorNet.", "native"
    )
    budget: BudgetSection | None = key("Limits on memory, time and threads.")
    mps: MpsSection | None = key("Options for `method: mps`.")
    trajectories: Number = key("How many runs a noisy expectation averages, unless by density matrix.", 1000)
    seed: Number = key("Fixes random circuits, drawn parameters and shots.", 0)
    bit_order: Annotated[str, Words(get_args(BitOrder))] = key(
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
