"""Clifford circuits with Pauli noise, on Stim.

| Output | Comes from |
|---|---|
| Counts | `frames`: many shots at once, each as the Paulis by which it differs from one reference run |
| Expectations; probabilities and entropies of mixtures | `heisenberg`: Pauli strings carried back, exactly |
| The rest, and all that follows loops or feed-forward beyond Paulis | `tableau`: a state for each branch |

A Pauli's letter is a number here, with bit 0 for X and bit 1 for Z.
"""
