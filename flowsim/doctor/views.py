"""The doctor's findings as text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from flowsim.doctor.inventory import Inventory
from flowsim.doctor.self_test import Result
from flowsim.records.documents import FORMAT
from flowsim.records.text import columns, format_bytes, format_duration, plural

_GPU_FIELDS = (
    "name",
    "platform",
    "architecture",
    "total_bytes",
    "free_bytes",
    "shared_bytes",
    "block_threads",
)


def inventory_text(inventory: Inventory) -> str:
    sections = {
        "Devices": list(_devices(inventory)),
        "Versions": [list(pair) for pair in inventory.versions.items()],
        "Not installed (run the command in the flowsim checkout)": [
            [one.name, f"for {one.needed_for}", one.install] for one in inventory.missing
        ],
        "Kernel cache": [[str(inventory.kernel_cache)]],
    }
    return "\n\n".join("\n".join([title, *columns(rows)]) for title, rows in sections.items() if rows)


def _devices(inventory: Inventory) -> Iterator[list[str]]:
    machine = inventory.machine
    limit = f"limit {format_bytes(machine.host_limit_bytes)}: {machine.host_limit_source}"
    yield ["cpu", f"{plural(machine.cores, 'core')}, {format_bytes(machine.host_total_bytes)} ({limit})"]
    for gpu in machine.gpus:
        memory = f"{format_bytes(gpu.free_bytes)} of {format_bytes(gpu.total_bytes)} free"
        yield [f"gpu:{gpu.index}", f"{gpu.name} ({gpu.architecture}), {memory}"]
        yield ["", f"a block: {gpu.block_threads} threads, {format_bytes(gpu.shared_bytes)} of shared memory"]
    if not machine.gpus:
        yield ["gpu", f"none: {machine.no_gpu_reason}"]
        yield ["", f"help: {machine.no_gpu_help}"]
    if inventory.driver:
        yield ["driver", inventory.driver]


def results_text(results: Sequence[Result]) -> str:
    rows = []
    for (device, test), group in groupby(sorted(results, key=_row), _row):
        verdicts = [f"{one.precision} {'ok' if one.status == 'ok' else 'FAILED'}" for one in group]
        rows.append([device, test, ", ".join(verdicts)])
    passed, seconds = sum(one.status == "ok" for one in results), sum(one.seconds for one in results)
    return "\n".join(
        [f"Self-tests: {passed} of {len(results)} passed in {format_duration(seconds)}", *columns(rows)]
    )


def _row(result: Result) -> tuple[str, str]:
    return result.device, result.test


def document(inventory: Inventory, results: Sequence[Result]) -> dict[str, Any]:
    machine = inventory.machine
    return {
        "format": FORMAT,
        "status": "ok" if all(one.status == "ok" for one in results) else "failed",
        "host": {
            "cores": machine.cores,
            "total_bytes": machine.host_total_bytes,
            "limit_bytes": machine.host_limit_bytes,
            "limit_source": machine.host_limit_source,
        },
        "gpus": [
            {"device": f"gpu:{gpu.index}"} | {field: getattr(gpu, field) for field in _GPU_FIELDS}
            for gpu in machine.gpus
        ],
        "no_gpu": None if machine.gpus else {"message": machine.no_gpu_reason, "help": machine.no_gpu_help},
        "driver": inventory.driver,
        "versions": inventory.versions,
        "missing": [asdict(one) for one in inventory.missing],
        "kernel_cache": str(inventory.kernel_cache),
        "self_tests": [asdict(one) for one in results],
    }
