"""Every kind of output, by the key that names it in a config and in the results."""

from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.correlations import Correlations
from flowsim.outputs.counts import Counts
from flowsim.outputs.density_matrix import ReducedState
from flowsim.outputs.detectors import Detectors
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.fidelity import Fidelity
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.request import Request
from flowsim.outputs.state import SavedState
from flowsim.outputs.xeb import Xeb

KINDS: dict[str, type[Request]] = {
    kind.key: kind
    for kind in (
        Counts,
        Probabilities,
        Expectation,
        Correlations,
        Amplitudes,
        Entropy,
        ReducedState,
        Fidelity,
        Xeb,
        Detectors,
        SavedState,
    )
}
