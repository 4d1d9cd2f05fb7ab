import json
from pathlib import Path

import jsonschema
import pytest

from flowsim.records.documents import from_json
from flowsim.records.results import Results
from tests.commands import SEARCH, SWEEP, archive_of

SCHEMA = Path(__file__).parents[2] / "schemas" / "results.schema.json"


@pytest.mark.parametrize("text", [SWEEP, SEARCH + "method: mps\n"])
def test_results_pass_the_schema_and_survive_a_round_trip(tmp_path, text):
    written = (archive_of(tmp_path, text) / "results.json").read_text()
    results, schema = json.loads(written), json.loads(SCHEMA.read_text())
    jsonschema.validate(results, schema)
    assert from_json(Results, written).to_json() == written
    del results["points"][0]["seconds"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(results, schema)
