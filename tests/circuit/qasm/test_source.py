import random

import pytest

from flowsim.circuit.io.qasm import parse_qasm
from flowsim.circuit.io.sources import Sources
from flowsim.circuit.limits import MAX_OPERATIONS
from flowsim.circuit.operations import Gate, gates_in
from flowsim.codes import Code
from flowsim.errors import ConfigError

both_versions = pytest.mark.parametrize(
    "head", ["OPENQASM 2.0;\nqreg q[2];\n", "OPENQASM 3.0;\nqubit[2] q;\n"]
)


@both_versions
def test_a_file_as_people_save_it_gives_the_clean_result(read, head):
    messy = f'\ufeff// Größe; "x\n\n{head}\th   q[ 0 ] ;  \n/* include "none"; \n*/ cx q[0],\n q[1]; // end'
    assert read(messy.replace("\n", "\r\n")).operations == (Gate("h", (0,)), Gate("cx", (0, 1)))


@pytest.mark.parametrize(
    ("text", "angle"), [("qreg q[1]; rx(2^3) q;", 8), ("qubit q; rx(2^3) q;", 1), ("rx(2^3) $0;", 1)]
)
def test_without_a_version_line_the_statements_tell(read, text, angle):
    assert read(text).operations[0].params == (angle,)


@pytest.mark.parametrize(
    "text", ["", "// nothing", "OPENQASM 4.0; qubit q;", "OPENQASM 2.0;", "OPENQASM 3;", "/*"]
)
def test_a_file_with_nothing_to_run_is_refused(refusal, text):
    assert refusal(text).code == Code.QASM


@both_versions
def test_includes_start_at_their_own_file_and_are_recorded(tmp_path, head):
    (tmp_path / "my lib").mkdir()
    (tmp_path / "my lib/outer.inc").write_text('include "inner.inc"; gate outer a { inner a; }')
    (tmp_path / "my lib/inner.inc").write_text("gate inner a { x a; } // no line end")
    (tmp_path / "main.qasm").write_text(head + 'include "my lib/outer.inc"; outer q[1];')
    sources = Sources()
    assert list(gates_in(parse_qasm(tmp_path / "main.qasm", sources).bind({}).circuit.operations)) == [
        Gate("x", (1,))
    ]
    assert sorted(path.name for path in sources.files) == ["inner.inc", "main.qasm", "outer.inc"]


@both_versions
def test_places_survive_includes(tmp_path, refusal, head):
    (tmp_path / "good.inc").write_text("\n\n\ngate g a { x a; }\n")
    (tmp_path / "bad.inc").write_text("\n  nope q[0];\n")
    assert str(refusal(head + 'include "good.inc";\ng q;\n nope q;').place).endswith("main.qasm:5:2")
    assert str(refusal(head + 'include "good.inc"; include "bad.inc";').place).endswith("bad.inc:2:3")
    assert refusal(head + 'include "absent.inc";').place.line == 3
    assert "includes itself" in refusal(head + 'include "./main.qasm";').message


def test_an_include_cannot_leave_the_root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "outside.inc").write_text("qreg q[1];")
    (tmp_path / "root/main.qasm").write_text('include "../outside.inc";')
    with pytest.raises(ConfigError, match="outside the folder"):
        parse_qasm(tmp_path / "root/main.qasm", Sources(tmp_path / "root"))


def doubling(levels, first="gate g0(t) a { rx(t) a; }"):
    gates = [f"gate g{k + 1}(t) a {{ g{k}(2*t) a; g{k}(2*t+1) a; }}" for k in range(levels)]
    return "\n".join([first, *gates, f"g{levels}(1) q[0];"])


PAST_A_LIMIT = {
    "doubling definitions": doubling(40),
    "doubling empty definitions": doubling(40, "gate g0(t) a { }"),
    "deep definitions": "gate g0 a {x a;}"
    + "".join(f"gate g{k + 1} a {{g{k} a;}}" for k in range(70))
    + "g70 q;",
    "wide register": "qreg w[1000000000];",
    "wider register": f"creg w[{10**30}];",
    "broadcasts": "qreg w[90000]; gate g a {" + "x a;" * 100 + "} g w;",
    "many broadcasts": "qreg w[90000];" + "h w;" * 60,
    "statements": ";" * (MAX_OPERATIONS + 1),
}


@both_versions
@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_what_passes_a_limit_is_refused_before_it_is_expanded(read, head, case):
    with pytest.raises(ConfigError) as caught:
        read(head + PAST_A_LIMIT[case])
    assert caught.value.diagnostics[0].code == Code.LIMIT


def test_doubling_includes_are_refused(tmp_path, refusal):
    for level in range(30):
        (tmp_path / f"{level}.inc").write_text(f'include "{level + 1}.inc";' * 2)
    (tmp_path / "30.inc").write_text("")
    assert refusal('include "0.inc";').code == Code.LIMIT


SEEDS = [
    """OPENQASM 2.0; include "qelib1.inc"; qreg q [ 3 ] ; creg c [ 3 ] ; opaque o ( t ) a ;
    gate g ( t ) a , b { rx ( - t / 2 ^ 2 ) a ; cx a , b ; barrier a ; } g ( ln ( 2 ) ) q [ 0 ] , q [ 1 ] ;
    measure q -> c ; if ( c == 1 ) g ( pi ) q [ 2 ] , q [ 0 ] ; reset q ;""",
    """OPENQASM 3; const int n = 3 ; qubit [ n ] q ; bit [ n ] c ; angle [ 4 ] w = 1.5 ; uint [ 4 ] k = 2 ;
    array [ int , 2 ] a = { 1 , 2 } ;
    gate g ( t ) x , y { ctrl @ pow ( 0.5 ) @ rx ( t ) x , y ; gphase ( t ) ; }
    def f ( qubit r , int j ) -> bit { bit b = measure r ; if ( j > 1 ) return b ; return ~ b ; }
    for int i in [ 0 : n - 2 ] { g ( w * i ) q [ i ] , q [ - 1 ] ; c [ i ] = f ( q [ i ] , a [ i ] ) ; }
    while ( c [ 0 ] && k < 9 ) { k <<= 1 ; if ( k [ 3 ] ) break ; } let r = q [ 0 : 1 ] ++ q [ { 2 } ] ;
    switch ( int ( c ) ) { case 1 , 2 { rz ( k ) r ; } default { reset q ; } }""",
]
EXTRA = [
    "0",
    "1e999",
    "-1",
    "0.5",
    "9**9**9",
    "$1",
    '"01"',
    "1ns",
    "2im",
    "é",
    "\0",
    "end",
    "true",
    "q",
    "c",
    "9" * 30,
]


@pytest.mark.parametrize("seed", SEEDS, ids=["version 2", "version 3"])
def test_a_damaged_file_gives_a_circuit_or_a_located_finding(read, capfd, seed):
    rng, words = random.Random(7), seed.split()
    assert read(seed).qubits == 3
    for _ in range(100):
        damaged = list(words)
        for _ in range(rng.randint(1, 2)):
            position = rng.randrange(len(damaged))
            alike = [word for word in words + EXTRA if word[0].isalnum() == damaged[position][0].isalnum()]
            damaged[position : position + rng.randint(0, 1)] = rng.sample(alike, rng.randint(0, 1))
        try:
            read(" ".join(damaged))
        except ConfigError as error:
            assert error.diagnostics[0].place, damaged
    assert capfd.readouterr().err == ""
