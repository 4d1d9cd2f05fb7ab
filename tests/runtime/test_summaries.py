import csv
import io

import numpy as np
import pytest

import flowsim
from tests import commands

TURN = {
    "device": "cpu",
    "parameters": {"a": 0, "b": 1},
    "circuit": {
        "qubits": 2,
        "gates": [{"repeat": 2, "gates": [{"ry": 0, "params": "a"}, {"snapshot": "t"}]}],
    },
    "outputs": {
        "z": {"expectation": "b Z0"},
        "each": {"expectation": {"each": "z"}, "at": "t"},
        "p": {"probabilities": "all"},
    },
    "sweep": {"b": [1, 2], "a": [0, 0.3, 0.5, 0.6]},
}
A = np.array(TURN["sweep"]["a"])


def summed(tmp_path, summaries, **keys):
    return flowsim.run(TURN | {"summaries": summaries} | keys, out=tmp_path / "run").summaries


def test_means_and_extremes_of_numbers_series_and_tables(tmp_path):
    found = summed(
        tmp_path,
        {
            "mean": {"mean": "z", "over": "a"},
            "least": {"min": "z", "over": ["a", "b"]},
            "series": {"mean": "each", "over": ["a", "b"]},
            "table": {"max": "p", "over": ["a", "b"]},
            "best": {"max": "mean", "over": "b"},
        },
    )
    z = np.cos(2 * A)
    assert [(row.settings, row.count, row.accuracy) for row in found["mean"]] == [
        ({"b": b}, 4, "sampled") for b in (1, 2)
    ]
    assert (found["mean"][1].value, found["mean"][1].stderr) == pytest.approx((2 * z.mean(), z.std(ddof=1)))
    (least,), (series,), (table,), (best,) = map(found.get, ("least", "series", "table", "best"))
    assert (least.value, least.where, least.accuracy) == (pytest.approx(z[-1]), {"a": 0.6, "b": 1}, "exact")
    assert np.array(series.value) == pytest.approx(np.array([[np.cos(A).mean(), 1], [z.mean(), 1]]))
    assert table.value == pytest.approx({"00": 1, "10": np.sin(0.6) ** 2})
    assert (best.value, best.stderr, best.where) == (
        found["mean"][1].value,
        found["mean"][1].stderr,
        {"b": 2},
    )


def test_an_extrapolation_to_infinity_fits_in_the_inverse(tmp_path):
    keys = {"outputs": {"z": {"expectation": "(3 + 2/b - 1/b^2) Z1"}}, "sweep": {"b": [2, 4, 8, 16]}}
    (row,) = summed(
        tmp_path, {"far": {"extrapolate": "z", "over": "b", "to": np.inf, "fit": "quadratic"}}, **keys
    )["far"]
    assert row.fit.coefficients == pytest.approx([3, 2, -1]) and row.accuracy == "extrapolated"
    assert row.residual < 1e-14


def test_sampling_errors_are_carried_through_a_fit_and_a_mean(tmp_path):
    keys = {
        "noise": [{"after": "ry", "bit_flip": "0.01 * b"}],
        "outputs": {"z": {"expectation": "Z0"}},
        "parameters": {"a": 0.3, "b": 1},
        "sweep": {"b": [1, 3]},
        "method": "statevector",
    }
    summaries = {"clean": {"extrapolate": "z", "over": "b"}, "mean": {"mean": "z", "over": "b"}}
    found = summed(tmp_path, summaries, **keys)
    one, three = (point.outputs["z"] for point in flowsim.open_archive(tmp_path / "run").points)
    assert found["clean"][0].value == pytest.approx(1.5 * one.value - 0.5 * three.value)
    assert found["clean"][0].stderr == pytest.approx(np.hypot(1.5 * one.stderr, 0.5 * three.stderr))
    assert found["mean"][0].stderr >= np.hypot(one.stderr, three.stderr) / 2


def test_missing_points_are_counted_and_an_impossible_fit_has_no_value(tmp_path):
    keys = {"outputs": {"z": {"expectation": "b Z1 + b Z0"}}, "sweep": {"b": [1, 2, 1.7e308]}}
    summaries = {
        "mean": {"mean": "z", "over": "b"},
        "bent": {"extrapolate": "z", "over": "b", "fit": "quadratic"},
    }
    with pytest.raises(flowsim.RunError), pytest.warns(flowsim.FlowsimWarning, match="lacks 1 point"):
        summed(tmp_path, summaries, **keys)
    archive = flowsim.open_archive(tmp_path / "run")
    (mean,), (bent,) = archive.summaries.values()
    assert (mean.value, mean.count, mean.missing) == (3, 2, 1)
    assert bent.value is None and "needs 3 different values" in archive.checks[0].miss
    shown = commands.flowsim("show", tmp_path / "run").out
    assert "1 point missing" in shown and "`bent` has no value" in shown


def test_summaries_are_checked_and_can_be_changed_without_computing(tmp_path):
    summaries, exact = {"mean": {"mean": "z", "over": "a"}}, np.cos(2 * A).mean()
    first = flowsim.run(TURN, out=tmp_path / "run").points
    summed(tmp_path, summaries, expect={"mean": {"values": [exact, 2 * exact], "atol": 1e-12}})
    with pytest.raises(flowsim.CheckError, match=r"row 1 \(b=2\): `mean` is"):
        summed(tmp_path, summaries, expect={"mean": {"value": exact, "atol": 1e-12}})
    archive = flowsim.open_archive(tmp_path / "run")
    archive.verify()
    assert archive.points == first
    rows = [row for row in csv.DictReader(io.StringIO(archive.read("results.csv").decode())) if row["missed"]]
    assert [(row["output"], row["b"], row["a"], row["count"]) for row in rows] == [("mean", "2", "", "4")]


@pytest.mark.parametrize(
    ("summary", "keys", "cause"),
    [
        ({"mean": "zz", "over": "a"}, {}, "no output is called `zz`"),
        ({"mean": "z", "over": "seed"}, {}, "not swept over `seed`"),
        ({"mean": "z", "over": "a"}, {"sweep": None}, "not swept over `a`"),
        ({"mean": "z", "max": "z", "over": "a"}, {}, "exclude each other"),
        ({"mean": "z", "over": "a", "fit": "linear"}, {}, "serves only `extrapolate`"),
        ({"extrapolate": "z", "over": ["a", "b"]}, {}, "goes over one key"),
        ({"extrapolate": "z", "over": "b", "fit": "exponential"}, {}, "needs 3 values of `b`"),
        ({"extrapolate": "z", "over": "a", "to": np.inf}, {}, "no place for 0"),
        ({"extrapolate": "z", "over": "a", "to": "b"}, {}, "cannot use parameters"),
        ({"extrapolate": "z", "over": "method"}, {"sweep": {"method": ["mps", "auto"]}}, "not all numbers"),
        ({"mean": "z", "over": "a"}, {"outputs": {"z": {"state": True}}}, "not have numbers"),
        ({"mean": "z", "over": "a"}, {"expect": {"s": {"values": [1, 2, 3]}}}, "has 2 rows"),
        ({"mean": "z", "over": "a"}, {"expect": {"s": {"value": "a"}}}, "a key that it sums up over"),
    ],
)
def test_a_summary_that_cannot_be_given_is_refused_before_the_run(summary, keys, cause):
    with pytest.raises(flowsim.ConfigError, match=cause) as raised:
        flowsim.load(TURN | {"summaries": {"s": summary}} | keys)
    assert [one.place.file.split(".")[1] for one in raised.value.diagnostics if one.severity == "error"] == [
        "s"
    ]
