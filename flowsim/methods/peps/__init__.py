"""`method: peps`: a tensor on each qubit of the circuit's own graph, in the gauge of belief propagation."""
