import base64
import math
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import flowsim as api
from flowsim.report.charts import Bars, Curves, HeatMap
from flowsim.report.gallery import result_charts
from flowsim.report.run_charts import run_charts
from tests.commands import SEARCH, SWEEP, archive_of, flowsim

HOSTILE = "<script>1</script> $\\frac{$ {{ 7*7 }} \x1b"

LANDSCAPE = """\
device: cpu
parameters: {a: 0, b: 0}
circuit: {qubits: 1, gates: [{ry: 0, params: a - 2*b}]}
outputs: {z: {expectation: Z0}}
sweep: {a: [0, 1], b: [0.1, 0.3, 0.2]}
"""

SERIES = """\
device: cpu
method: mps
circuit:
  qubits: 10
  gates: [{repeat: 3, gates: [{rx: all, params: 0.3}, {cz: chain}, {snapshot: step}]}]
noise: [{after: rx, qubits: [0], bit_flip: 0.1}]
trajectories: 20
outputs:
  first: {expectation: Z0, at: step}
  each: {expectation: {each: Z}, at: step}
  shots: {counts: 20, qubits: [0, 1], at: step}
  wide: {counts: 50}
expect: {first: {min: -1, max: 1}}
"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def pictures(self):
        encoded = [link.partition(",")[2] for link in self.links if link.startswith("data:image/svg")]
        return [ElementTree.fromstring(base64.b64decode(picture)) for picture in encoded]


def charts_of(folder, text, name):
    archive = api.open_archive(archive_of(folder, text))
    return [one for one in (*result_charts(archive), *run_charts(archive)) if one.title.startswith(name)]


@pytest.fixture(scope="module")
def series_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    flowsim("report", archive_of(folder, SERIES), expect=0)
    return folder / "archive.html"


def test_a_sweep_is_a_curve_with_its_expected_values(tmp_path):
    (chart,) = charts_of(tmp_path, SWEEP, "z")
    cosines = pytest.approx([math.cos(theta) for theta in chart.x.values])
    assert chart.x.label == "theta" and chart.series[0].values == cosines == chart.series[0].expected


def test_two_axes_are_a_heat_map_with_each_value_in_its_cell(tmp_path):
    chart = charts_of(tmp_path, LANDSCAPE, "z")[0]
    assert isinstance(chart, HeatMap) and (chart.x.label, chart.y.label) == ("b", "a")
    assert chart.rows == [
        pytest.approx([math.cos(a - 2 * b) for b in chart.x.values]) for a in chart.y.values
    ]


def test_time_series_have_error_bars_and_counts_a_histogram(tmp_path):
    (curve,) = charts_of(tmp_path, SERIES, "first")
    assert isinstance(curve, Curves) and len(curve.series[0].errors) == 3 and curve.bounds == [-1, 1]
    assert isinstance(charts_of(tmp_path, SERIES, "each")[0], HeatMap)
    (bars,) = charts_of(tmp_path, SERIES, "wide")
    assert isinstance(bars, Bars) and sum(bars.series[0].values) == 50


def test_the_trace_the_bonds_and_the_memory_are_drawn(tmp_path):
    titles = [chart.title for chart in charts_of(tmp_path, SEARCH + "method: mps\n", "")]
    assert [title.split()[:2] for title in titles] == [
        ["energy", "during"],
        ["Bond", "dimensions"],
        ["Memory:", "planned"],
    ]


def test_the_report_is_one_file_that_names_no_other(series_report):
    page = Page(series_report.read_text())
    assert len(page.pictures()) >= 5 and all(link.startswith("data:") for link in page.links)
    assert "script" not in page.tags and "numpy" in page.text


def test_users_text_stays_text(tmp_path):
    config = {
        "name": HOSTILE,
        "description": HOSTILE,
        "authors": [HOSTILE],
        "device": "cpu",
        "circuit": {"qubits": 1, "gates": [{"h": 0}]},
        "outputs": {HOSTILE: {"expectation": "X0"}},
        "sweep": {"precision": ["double", "single"]},
    }
    flowsim("report", api.run(config, out=tmp_path / "a").path, "--figures", tmp_path / "f", expect=0)
    page = Page((tmp_path / "a.html").read_text())
    assert "script" not in page.tags and page.text.count(HOSTILE[:-1]) >= 4
    assert HOSTILE[:-2] in "".join(
        ElementTree.parse(next(tmp_path.glob("f/script*.svg"))).getroot().itertext()
    )


def test_the_report_says_when_the_archive_is_not_to_be_trusted(tmp_path):
    archive = archive_of(tmp_path, LANDSCAPE + "expect: {z: {min: 0.9}}\n", expect=4)
    (archive / "results.csv").write_text("")
    flowsim("report", archive, "-o", tmp_path / "out" / "r.html", expect=0)
    text = Page((tmp_path / "out" / "r.html").read_text()).text
    assert "`results.csv` was changed" in text and "below the minimum" in text


def test_a_missed_check_is_never_under_complete(tmp_path):
    flowsim("report", archive_of(tmp_path, LANDSCAPE + "expect: {z: {min: 0.9}}\n", expect=4), expect=0)
    text = (tmp_path / "archive.html").read_text()
    assert '<li class="bad">3 checks missed</li>' in text and ">complete<" not in text


def test_charts_name_the_observable_the_qubits_the_shots_and_the_bit_order(tmp_path):
    curve, bars = charts_of(tmp_path, SWEEP, "z")[0], charts_of(tmp_path, SWEEP, "shots")[-1]
    assert (curve.y_label, curve.notes) == ("⟨Z2⟩", ("3 qubits", "exact"))
    assert bars.notes[:3] == ("3 qubits", "200 shots", "first bit on the left (zero_left)")
    assert bars.series[0].errors == pytest.approx(
        [math.sqrt(n * (1 - n / 200)) for n in bars.series[0].values]
    )


def test_a_chart_does_not_name_an_observable_that_the_sweep_replaces(tmp_path):
    text = LANDSCAPE.replace("a: [0, 1], b: [0.1, 0.3, 0.2]", "outputs.z.expectation: [X0, Y0]")
    assert charts_of(tmp_path, text, "z")[0].y_label == "z"


@pytest.mark.parametrize(
    "step",
    [
        "{evolve: X0 + 0 Z0, time: dt}, {snapshot: t}",
        "{evolve: X0, time: -dt, trotter: {steps: 2}}, {snapshot: t}",
        "{rx: 0, params: 2*dt}, {snapshot: t, dt: dt}",
    ],
)
def test_a_time_series_has_the_simulated_time_on_its_axis_and_in_a_table(tmp_path, step):
    text = f"""\
circuit: {{qubits: 1, gates: [{{snapshot: t}}, {{repeat: 2, gates: [{step}]}}]}}
outputs: {{z: {{expectation: Z0, at: t}}}}
sweep: {{dt: [0.1, 0.25]}}
"""
    (chart,) = charts_of(tmp_path, text, "z")
    assert (chart.x.label, chart.x.values) == ("time", [0, 0.1, 0.2, 0.25, 0.5])
    drawn = [pair for one in chart.series for pair in zip(chart.x.values, one.values, strict=True)]
    drawn = [(time, value) for time, value in drawn if not math.isnan(value)]
    assert len(drawn) == 6 and all(value == pytest.approx(math.cos(2 * time)) for time, value in drawn)
    flowsim("report", tmp_path / "archive", expect=0)
    assert f"<td>0.5</td><td>{math.cos(1):.10g}</td>" in (tmp_path / "archive.html").read_text()


def test_a_search_shows_its_optimiser_its_outcome_and_all_its_parameters(tmp_path):
    text = """\
parameters: {theta: {size: 12, uniform: [0.1, 1]}}
circuit: {qubits: 12, gates: [{ry: all, params: theta}]}
outputs: {z: {expectation: {mean: Z}}}
minimize: {output: z, max_iterations: 1}
"""
    flowsim("report", archive_of(tmp_path, text), expect=0)
    shown = Page((tmp_path / "archive.html").read_text()).text
    assert "l-bfgs-b (gradient: adjoint) did not converge" in shown
    assert all(f"theta({place})" in shown for place in range(12))


def test_a_truncated_headline_ends_at_the_second_digit_of_its_error(tmp_path):
    text = """\
circuit: {generator: brickwork, qubits: 12, depth: 8}
method: mps
mps: {max_bond: 6}
outputs: {z: {expectation: Z5}}
"""
    flowsim("report", archive_of(tmp_path, text), expect=0)
    output = api.open_archive(tmp_path / "archive").points[0].outputs["z"]
    rounded = round(output.value, 1 - math.floor(math.log10(output.error)))
    assert (
        rounded != output.value and f"<strong>{rounded:g}</strong>" in (tmp_path / "archive.html").read_text()
    )
