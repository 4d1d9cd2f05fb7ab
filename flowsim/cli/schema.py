"""`flowsim schema`."""

from enum import StrEnum
from typing import Annotated

import typer

from flowsim.cli.terminal import show_json


class Kind(StrEnum):
    CONFIG = "config"
    RESULTS = "results"
    STUDY = "study"


def schema(
    kind: Annotated[
        Kind, typer.Argument(case_sensitive=False, help="Which file it describes.")
    ] = Kind.CONFIG,
) -> None:
    """Print the JSON Schema of a config, for editors, of results, or of a study's results."""
    if kind is Kind.CONFIG:
        from flowsim.config.schema.json_schema import config_schema

        show_json(config_schema())
    else:
        from flowsim.records.documents import json_schema
        from flowsim.records.results import Results, StudyResults

        show_json(json_schema(Results if kind is Kind.RESULTS else StudyResults))
