"""Write the JSON Schemas and the manual's generated parts: python -m docs.generate

A table stands between `<!-- table NAME -->` and `<!-- end -->`. NAME is a config model, or a key of TABLES
or SECTIONS. `<!-- template NAME -->` shows what `flowsim init NAME` writes.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from flowsim.circuit import edges, formula, limits
from flowsim.circuit.gates import GATES
from flowsim.circuit.generators import GENERATORS
from flowsim.circuit.io import bitstring_files, edge_files, pauli_sums, sources
from flowsim.cli.app import COMMANDS, command_group
from flowsim.cli.init import TEMPLATES
from flowsim.codes import Code
from flowsim.config import steps
from flowsim.config.build import circuits, inline, noise, options, parameters, point_builder, searches, sweep
from flowsim.config.build.items import ITEM_KINDS
from flowsim.config.schema.fields import Section, Words
from flowsim.config.schema.json_schema import config_schema
from flowsim.config.schema.root import Config
from flowsim.config.yaml import data, document, layers
from flowsim.devices.presets import GPU_PRESETS
from flowsim.methods.mps import options as mps_options
from flowsim.methods.pauli_propagation import method as pauli_propagation
from flowsim.methods.peps import method as peps
from flowsim.outputs import counts
from flowsim.outputs.correlations import MAX_CORRELATED_QUBITS
from flowsim.outputs.density_matrix import MAX_REDUCED_QUBITS
from flowsim.outputs.sampled_expectation import MAX_MEASURED_STRINGS
from flowsim.outputs.xeb import MAX_SCORED_BITS
from flowsim.records.documents import json_schema
from flowsim.records.results import Results
from flowsim.records.text import format_bytes

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"(<!-- table ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
TEMPLATE = re.compile(r"(<!-- template (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

Rows = Iterable[Sequence[object]]


def code(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def values(annotation: Any) -> list[str]:
    """What a key of this type takes."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        words = [code(note.words) for note in arguments if isinstance(note, Words)]
        return words or values(arguments[0])
    if origin is Literal:
        return [code(map(json.dumps, arguments))]
    if annotation == float | str:
        return ["number"]
    if origin in (Union, UnionType):
        return [text for argument in arguments if argument is not NoneType for text in values(argument)]
    return [
        {bool: "`true`, `false`", str: "text", list: "list", Any: "any"}.get(origin or annotation, "mapping")
    ]


def keys(model: type[Section]) -> Rows:
    yield "Key", "Takes", "Default", "Meaning"
    for key, field in zip(model.known_keys(), model.model_fields.values(), strict=True):
        default = "" if field.default in (None, {}, []) else code([field.default])
        takes = ", ".join(values(field.rebuild_annotation()))
        yield code([key]), takes, "required" if field.is_required() else default, field.description


def gates() -> Rows:
    yield "Gate", "Also", "Qubits", "Angles", "Is"
    for spec in GATES.values():
        yield code([spec.name]), code(spec.aliases), spec.qubits, ", ".join(spec.params), spec.doc


def template(name: str) -> str:
    return (ROOT / "flowsim" / "cli" / "templates" / f"{name}.yaml").read_text(encoding="utf-8")


TABLES: dict[str, Rows] = {
    "templates": [("Template", "Shows")]
    + [(code([name]), template(name).splitlines()[0].lstrip("# ")) for name in TEMPLATES],
    "presets": [("Preset", "Usable memory")]
    + [(code([name]), format_bytes(gpu.total_bytes)) for name, gpu in GPU_PRESETS.items()],
    "gates": list(gates()),
    "items": [("Item", "Further keys", "Meaning")]
    + [(code([name]), code(kind.options), kind.doc) for name, kind in ITEM_KINDS.items()],
    "generators": [("Generator", "Gates")] + [(code([name]), row.doc) for name, row in GENERATORS.items()],
    "codes": [("Code", "Meaning")] + [(row.identifier, row.description) for row in Code],
    "file limits": [
        ("What", "Limit"),
        ("A text file; an OpenQASM program with its includes", format_bytes(sources.MAX_TEXT_BYTES)),
        ("A `.npy` or `.npz` file", format_bytes(sources.MAX_ARRAY_BYTES)),
        ("Lines, commas and colons in a YAML file", document.MAX_YAML_MARKS),
        ("Lists and mappings inside one another", document.MAX_YAML_DEPTH),
        ("Values that YAML aliases add; 16 characters of text count as one", document.MAX_ALIASED_VALUES),
        ("Values in a config given as a Python mapping", data.MAX_MAPPING_VALUES),
        ("Bases in a chain of `extends`; a cycle is refused", layers.MAX_BASES),
        ("Lines in an edge file", edge_files.MAX_EDGES),
        ("Terms in an observable, and lines in its file", pauli_sums.MAX_TERMS),
        ("Terms made by multiplying brackets in an observable", pauli_sums.MAX_MULTIPLIED_TERMS),
        ("Lines in a file of bitstrings", bitstring_files.MAX_BITSTRINGS),
        ("Errors reported for one config", sources.MAX_FINDINGS),
    ],
    "expression limits": [
        ("What", "Limit"),
        ("Characters", formula.MAX_FORMULA_CHARACTERS),
        ("Numbers, names and operators, with derived parameters written out", formula.MAX_FORMULA_SIZE),
        ("Operations applied one to the result of another", formula.MAX_FORMULA_DEPTH),
        ("Numbers in all the parameters of one point", parameters.MAX_PARAMETER_VALUES),
    ],
    "circuit limits": [
        ("What", "Limit"),
        ("Qubits", limits.MAX_QUBITS),
        ("Classical bits", limits.MAX_BITS),
        ("Gates, measurements and channels, with loops and definitions expanded", limits.MAX_OPERATIONS),
        ("Brackets, blocks, definitions, calls or includes inside one another", limits.MAX_NESTING),
        ("Items, over all turns, of a `repeat` whose inner loop varies in length", inline.MAX_UNEVEN_STEPS),
        ("Turns of one `while`, in one shot", limits.MAX_LOOP_TURNS),
        ("Qubits of a `unitary`, or under a fractional power", limits.MAX_MATRIX_QUBITS),
        ("Edges of a random graph; it may have a hundred times as many pairs", edges.MAX_DRAWN_EDGES),
        ("Qubits of one noise channel", limits.MAX_CHANNEL_QUBITS),
        ("The time of one `evolve`, times the sum of its absolute coefficients", limits.MAX_EVOLUTION),
        ("Qubits of `correlations`", MAX_CORRELATED_QUBITS),
        ("Qubits of a `density_matrix` output", MAX_REDUCED_QUBITS),
        ("Bits of `xeb`", MAX_SCORED_BITS),
        ("Pauli strings of an `expectation` with `shots`", MAX_MEASURED_STRINGS),
    ],
    "OpenQASM limits": [
        ("What", "Limit"),
        ("Gate definitions", limits.MAX_DEFINITIONS),
        ("Includes; a cycle is refused", limits.MAX_INCLUDES),
        ("Classical steps in expanding a program, beyond 20 for each operation", limits.MAX_IDLE_STEPS),
        (
            "Characters of version 3 outside runs of plain gates and measurements",
            limits.MAX_PARSED_CHARACTERS,
        ),
        ("Bits in an integer", limits.MAX_INTEGER_BITS),
        ("Items in an array", limits.MAX_ARRAY_ITEMS),
    ],
    "run limits": [
        ("What", "Limit"),
        ("Sweep points; in a study, those of each step", sweep.MAX_POINTS),
        ("Operations in all the different circuits of one sweep", point_builder.MAX_SWEEP_OPERATIONS),
        ("Shots of one output", counts.MAX_SHOTS),
        ("`scale` of a noise model", noise.MAX_SCALE),
        ("`trajectories`", options.MAX_TRAJECTORIES),
        ("`max_iterations`", searches.MAX_ITERATIONS),
        ("`max_iterations` of a ground state", circuits.MAX_GROUND_ITERATIONS),
        ("`restarts`", searches.MAX_RESTARTS),
        ("Steps of a study", steps.MAX_STEPS),
        ("`mps.max_bond`", mps_options.MAX_BOND),
        ("`peps.max_bond`", peps.MAX_BOND),
        ("`pauli_propagation.max_terms`", pauli_propagation.MAX_TERMS),
        ("`budget.threads`", options.MAX_THREADS),
        ("`seed`", f"2^{parameters.MAX_SEED.bit_length() - 1}"),
    ],
}


MODELS = {model.__name__: model for model in (Config, *Section.__subclasses__()) if model.__name__[0] != "_"}


def markdown(table: Rows) -> str:
    header, *rows = table
    lines = [header, ["---"] * len(header), *rows]
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in line] for line in lines]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in cells)


def commands() -> Iterator[str]:
    for name, command in command_group(list(COMMANDS)).commands.items():
        helps = (one.get_help_record(command.context_class(command)) for one in command.params)
        rows = [
            ("Argument", "Meaning"),
            *((code([re.sub(" <(path|list.*|str)>", "", written)]), meaning) for written, meaning in helps),
        ]
        yield f"## `flowsim {name}`\n\n{' '.join(command.help.split())}\n\n{markdown(rows)}"


def result_fields() -> Iterator[str]:
    """Each record, after the one that holds it."""
    schema = json_schema(Results)
    records = {"Results": schema}
    for name in (names := list(records)):
        rows = [("Field", "Meaning")]
        for key, field in records[name]["properties"].items():
            held = re.findall(r"#/\$defs/(\w+)", json.dumps(field))
            names += [one for one in held if one not in records]
            records |= {one: schema["$defs"][one] for one in held}
            links = [f"See [{one}](#{one.lower()})." for one in held]
            rows.append((code([key]), " ".join([*field.get("description", "").split(), *links])))
        yield f"## {name}\n\n{records[name]['description']}\n\n{markdown(rows)}"


SECTIONS = {"commands": commands, "results": result_fields}


def table(name: str) -> str:
    if name in SECTIONS:
        return "\n".join(SECTIONS[name]())
    return markdown(TABLES.get(name) or keys(MODELS[name]))


def generated() -> Iterator[tuple[Path, str]]:
    """Each file, with the text that it should have."""
    for name, schema in (("config", config_schema()), ("results", json_schema(Results))):
        yield ROOT / "schemas" / f"{name}.schema.json", json.dumps(schema, indent=2) + "\n"
    for page in sorted((ROOT / "docs").rglob("*.md")):
        if "<!-- end -->" in (text := page.read_text(encoding="utf-8")):
            text = TEMPLATE.sub(lambda at: f"{at[1]}```yaml shown\n{template(at[2])}```\n{at[3]}", text)
            yield page, TABLE.sub(lambda at: f"{at[1]}\n{table(at[2])}\n{at[3]}", text)


if __name__ == "__main__":
    for path, text in generated():
        path.write_text(text, encoding="utf-8")
