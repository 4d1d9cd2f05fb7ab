"""Every kind of output, by the key that names it in a config and in the results."""

from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.counts import Counts
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.request import Request
from flowsim.outputs.state import SavedState

KINDS: dict[str, type[Request]] = {
    kind.key: kind for kind in (Counts, Probabilities, Expectation, Amplitudes, Entropy, SavedState)
}
