"""What a config says to no effect, judged once all its points are built."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from flowsim.circuit.formula import CONSTANTS, FUNCTION_NAMES, NAME, brief
from flowsim.circuit.generators import GENERATORS
from flowsim.codes import Code
from flowsim.config.build.scope import Shared
from flowsim.config.schema.keys import parameters_of, unknown_key
from flowsim.config.schema.root import METHOD_SECTIONS, Config
from flowsim.config.yaml.data import texts_in
from flowsim.config.yaml.document import At
from flowsim.errors import Place, did_you_mean
from flowsim.methods.registry import METHODS


def report_unused(shared: Shared, parameters: Iterable[str], undeclared: Mapping[str, Place]) -> None:
    layers = shared.layers
    unused = [name for name in dict.fromkeys([*parameters, *undeclared]) if name not in shared.used]
    if unused and shared.findings.errors:
        # What was in error was not built, so any mention of a name must count as a use.
        files = (file.content for file in layers.sources.files.values() if file not in layers.files)
        texts = [*texts_in(layers.data), *(content.decode(errors="replace") for content in files if content)]
        excused = {*NAME.findall(" ".join(texts)), *CONSTANTS, *FUNCTION_NAMES}
        unused = [name for name in unused if name not in excused and NAME.fullmatch(name)]
    declared = {"parameters": {name: 0 for name in parameters_of(layers.data) if name not in undeclared}}
    for name in unused:
        if name in undeclared:
            (finding,) = unknown_key(name, declared, undeclared[name]).diagnostics
            if name in layers.columns and not did_you_mean(name[:100], declared["parameters"]):
                finding = replace(
                    finding, help=f"to keep the column as a label, add `{name}: 0` to `parameters`"
                )
            shared.findings.add(finding)
        elif name not in layers.columns:
            place = layers.place(("parameters", name), key=True)
            shared.findings.warn(
                Code.UNUSED_PARAMETER,
                f"the parameter `{brief(name)}` is never used",
                place,
                "use it, or remove it",
            )


def warn_of_ignored_options(shared: Shared, configs: Sequence[Config]) -> None:
    """An option counts as ignored only if every point ignores it."""
    for at, cause, help in _ignored(configs):
        place = shared.layers.place(at if shared.layers.has(at) else ("sweep",), key=True)
        shared.findings.warn(Code.IGNORED_OPTION, f"`{at[-1]}` has no effect {cause}", place, help)


def _ignored(configs: Sequence[Config]) -> Iterator[tuple[At, str, str]]:
    methods = {config.method for config in configs}
    for name, section in METHOD_SECTIONS.items():
        if not methods & {"auto", name} and any(
            getattr(one, name) not in (None, section()) for one in configs
        ):
            yield (name,), f"with `method: {min(methods)}`", f"set `method: {name}`, or remove them"
    is_exact = all(name in METHODS and METHODS[name].exact_noise for name in methods)
    if methods and is_exact and {config.trajectories for config in configs} != {Config().trajectories}:
        yield (
            ("trajectories",),
            f"with `method: {min(methods)}`",
            f"{METHODS[min(methods)].noun} is exact: remove it",
        )
    circuits = [config.circuit for config in configs if config.circuit]
    if any(circuit.u_phase for circuit in circuits) and not any(
        circuit.qasm or circuit.file for circuit in circuits
    ):
        yield ("circuit", "u_phase"), "on a circuit that is not an OpenQASM file", "remove it"
    with_depth = [circuit for circuit in circuits if circuit.depth is not None]
    generators = [GENERATORS[circuit.generator] for circuit in with_depth if circuit.generator]
    if with_depth and not any(generator.default_depth for generator in generators):
        yield ("circuit", "depth"), "on a circuit that is not random", "remove it"
