import pytest

from flowsim.circuit.io.qasm import parse_qasm
from flowsim.circuit.io.sources import Sources
from flowsim.errors import ConfigError


@pytest.fixture
def parse(tmp_path):
    def parse(text):
        path = tmp_path / "main.qasm"
        path.write_bytes(text.encode())
        return parse_qasm(path, Sources())

    return parse


@pytest.fixture
def read(parse):
    return lambda text, **parameters: parse(text).bind(parameters).circuit


@pytest.fixture
def refusal(read, capfd):
    """The one finding that a text is refused with. It has a place and a way out, and nothing is printed."""

    def refusal(text, **parameters):
        with pytest.raises(ConfigError) as caught:
            read(text, **parameters)
        (finding,) = caught.value.diagnostics
        assert finding.place and finding.help
        assert capfd.readouterr() == ("", "")
        return finding

    return refusal
