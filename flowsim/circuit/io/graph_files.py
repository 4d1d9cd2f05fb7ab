"""Graphs in files: tables, or the formats that NetworkX reads."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from flowsim.circuit.edges import Edge, checked_edge
from flowsim.circuit.formula import brief, finite
from flowsim.circuit.io.edge_files import MAX_EDGES, parse_edges
from flowsim.circuit.io.formats import refuse_unread
from flowsim.circuit.io.json_files import parse_json, shaped_as
from flowsim.circuit.io.sources import decoded
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

_SIGNATURES = {
    "GraphML": r"\s*(?:<\?xml|<graphml)",
    "GML": r"(?:\s|#.*|Creator .*|Version .*)*+graph\s*\[",
    "graph6": r">>graph6<<",
    "JSON": r'\s*\{\s*"',
}
_HELP = "write it again with NetworkX, with nodes numbered from 0"


def parse_graph(content: bytes, file: str, qubits: int | None) -> list[Edge]:
    refuse_unread("graph", content, file)
    text = decoded(content, file)
    signed = (name for name, signature in _SIGNATURES.items() if re.match(signature, text))
    if not (format := next(signed, "graph6" * (Path(file).suffix == ".g6"))):
        return parse_edges(text, file, qubits)
    import networkx

    readers: dict[str, Callable[[], Any]] = {
        "GraphML": lambda: networkx.parse_graphml(text),
        "GML": lambda: networkx.parse_gml(text, label="label" if re.search(r"\blabel\s", text) else "id"),
        "graph6": lambda: networkx.from_graph6_bytes(text.strip().encode()),
        "JSON": lambda: _node_link(networkx, parse_json(text, file, Code.EDGES)),
    }
    if "<!ENTITY" in text or len(text) * (6 if format == "graph6" else 1 / 30) > MAX_EDGES:
        message = f"the graph may pass the limit of {MAX_EDGES:,} edges"
        raise ConfigError.of(Code.LIMIT, message, Place(file), "save it with `write_weighted_edgelist`")
    with shaped_as(f"one graph in {format}", file, Code.EDGES, _HELP):
        try:
            graph = readers[format]()
        except (networkx.NetworkXException, ParseError) as error:
            raise ValueError(error) from None
        if stray := next((node for node in graph if not re.fullmatch("[0-9]{1,18}", str(node))), None):
            message = f"the node `{brief(stray)}` does not say which qubit it is"
            raise ConfigError.of(
                Code.EDGES, message, Place(file), "renumber it with `convert_node_labels_to_integers`"
            )
        usual = graph.graph.get("edge_default", {}).get("weight", 1)
        edges = graph.edges(data="weight", default=usual)
        return [
            checked_edge(int(first), int(second), finite(float(weight)), qubits)
            for first, second, weight in edges
        ]


def _node_link(networkx: Any, data: Any) -> Any:
    if "adjacency" in data:
        return networkx.adjacency_graph(data)
    return networkx.node_link_graph(data, edges="links" if "links" in data else "edges")
