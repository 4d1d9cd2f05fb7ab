"""Every kind of report, in Chromium, on a desktop's screen and on a phone's."""

import pytest
from playwright.sync_api import sync_playwright

from tests.commands import BELL, SEARCH, SWEEP, archive_of, flowsim
from tests.report.test_page import LANDSCAPE, SERIES

STUDY = """\
parameters: {theta: 0.1}
circuit: {qubits: 2, gates: [{ry: 0, params: theta}, {cx: [0, 1]}]}
outputs: {energy: {expectation: Z1 + X0 X1}}
steps:
  search: {minimize: {output: energy, restarts: 2}}
  noisy:
    start: search
    noise: [{after: cx, depolarizing: 0.01 * scale}]
    sweep: {scale: [1, 2, 3]}
    summaries: {mitigated: {extrapolate: energy, over: scale}}
"""
QUENCH = """\
observables: {H: [{sum: -Z(i) Z(j), over: chain}, {sum: -2 X(i), over: all}]}
circuit:
  qubits: 6
  initial_state: {ground_state: H}
  gates: [{z: 2}, {repeat: 3, gates: [{evolve: H, time: 0.1}, {snapshot: t}]}]
outputs: {zz: {correlations: ZZ, at: t}, cuts: {entropy: cuts, at: t}, energy: {expectation: H}}
"""
TRUNCATED = """\
circuit: {generator: brickwork, qubits: 40, depth: 8}
method: mps
outputs:
  a_rather_long_name_for_one_small_number: {expectation: 1e-7 Z20}
  bits: {counts: 9}
mps: {max_bond: 16}
"""
KINDS = {
    "one point": (BELL, 0),
    "sweep": (SWEEP, 0),
    "landscape": (LANDSCAPE, 0),
    "time series": (SERIES, 0),
    "search": (SEARCH, 0),
    "study": (STUDY, 0),
    "quench": (QUENCH, 0),
    "truncated": (TRUNCATED, 0),
    "missed": (BELL + "expect: {zz: {value: 0}}\n", 4),
}
FAULTS = """() => {
  const all = selector => [...document.querySelectorAll(selector)], box = one => one.getBoundingClientRect();
  const lines = one => {
    const range = new Range();
    range.selectNodeContents(one);
    return range.getClientRects().length;
  };
  const width = document.documentElement.clientWidth;
  return [
    ...(document.documentElement.scrollWidth > width ? ["the page scrolls sideways"] : []),
    ...all("img").filter(one => !one.naturalWidth || box(one).width < 300)
      .map(one => "no picture: " + one.alt),
    ...all(".figure strong").filter(one => lines(one) > 1 || one.scrollWidth > one.clientWidth + 1)
      .map(one => "a broken number: " + one.textContent),
  ];
}"""


@pytest.fixture(scope="module")
def browser(program):
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_report_fits_the_screen_with_no_error_and_no_request(browser, kind, tmp_path):
    text, code = KINDS[kind]
    flowsim("report", archive_of(tmp_path, text, expect=code), expect=0)
    address, requests, complaints = (tmp_path / "archive.html").as_uri(), [], []
    page = browser.new_page()
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", complaints.append)
    page.on("pageerror", complaints.append)
    page.goto(address)
    assert page.locator("img").count() and page.locator(".chips .good").count() == (
        0 if code else 1 + ("expect:" in text)
    )
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
        assert page.evaluate(FAULTS) == [], width
    page.close()
    assert not complaints and [url for url in requests if not url.startswith("data:")] == [address]
