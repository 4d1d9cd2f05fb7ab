import numpy as np
import pytest

from flowsim.records.results import Fit
from flowsim.runtime.fits import ImpossibleFit, curve_of, extrapolate

X = np.array([1, 1.5, 2, 3, 4.0])
CURVES = [
    ("linear", None, lambda x: 2 - 0.3 * x),
    ("quadratic", None, lambda x: 2 - 0.3 * x + 0.05 * x**2),
    ("exponential", None, lambda x: 0.5 + 1.5 * np.exp(-0.4 * x)),
    ("exponential", None, lambda x: 3 - np.exp(0.2 * x)),
    ("exponential", None, lambda x: 2 - 0.3 * x),
    ("exponential", None, lambda x: 2 + 0 * x),
    ("exponential", 0.5, lambda x: 0.5 + 1.5 * np.exp(-0.4 * x)),
]


@pytest.mark.parametrize(("kind", "asymptote", "curve"), CURVES)
@pytest.mark.parametrize("count", [3, 5])
def test_a_curve_of_the_fitted_kind_is_found_again(kind, asymptote, curve, count):
    x = X[:count]
    found = extrapolate(kind, x, curve(x), 0 * x, asymptote)
    assert found.coefficients[0] == pytest.approx(2, abs=1e-9) and found.stderr < 1e-9
    assert curve_of(Fit(kind, found.coefficients), X + 0.1) == pytest.approx(curve(X + 0.1), abs=1e-8)


@pytest.mark.parametrize(("kind", "asymptote", "curve"), [CURVES[k] for k in (0, 1, 2, 6)])
@pytest.mark.parametrize("is_known", [True, False])
def test_the_standard_error_is_the_spread_of_repeated_fits(kind, asymptote, curve, is_known):
    rng, sigmas = np.random.default_rng(0), 1e-3 * (X if is_known else X**0)
    fits = [
        extrapolate(kind, X, rng.normal(curve(X), sigmas), sigmas * is_known, asymptote) for _ in range(200)
    ]
    spread = np.sqrt(np.mean([(one.coefficients[0] - 2) ** 2 for one in fits]))
    # Taking the larger of two estimates makes known errors a little too large.
    assert 0.85 < np.sqrt(np.mean([one.stderr**2 for one in fits])) / spread < 1.35


def test_a_line_has_the_textbook_error():
    y = np.array([1.0, 1.4, 2.2, 2.9, 4.3])
    (_, value), covariance = np.polyfit(X, y, 1, cov=True)
    found = extrapolate("linear", X, y, 0 * X, None)
    assert (found.coefficients[0], found.stderr) == pytest.approx((value, covariance[1, 1] ** 0.5))


@pytest.mark.parametrize(
    ("kind", "x", "y", "asymptote"),
    [
        ("exponential", [1, 2, 3], [1, 2, 1.5], None),
        ("exponential", [1, 2, 3], [1, 0, 0], None),
        ("exponential", [1, 2], [1, -1], 0),
        ("exponential", [1000, 1001, 1002], [1, 0.1, 0.01], None),
        ("quadratic", [1, 1, 2], [1, 2, 3], None),
    ],
)
def test_an_impossible_fit_gives_no_number(kind, x, y, asymptote):
    with pytest.raises(ImpossibleFit):
        extrapolate(kind, np.array(x, float), np.array(y, float), np.zeros(len(x)), asymptote)
