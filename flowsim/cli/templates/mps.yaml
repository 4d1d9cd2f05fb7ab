# A chain too long for a state vector, as a matrix product state.
circuit: {generator: brickwork, qubits: 60, depth: 4}

outputs:
  middle: {expectation: Z29 Z30}
  samples: {counts: 10}

method: mps
mps:
  max_bond: 32
  min_fidelity: 0.99            # truncation past this ends the run with exit code 4
