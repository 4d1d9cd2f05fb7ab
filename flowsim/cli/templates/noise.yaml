# A Bell pair under gate and readout errors.
circuit:
  qubits: 2
  gates:
    - h: 0
    - cx: [0, 1]

noise:
  - {after: cx, depolarizing: 0.02}
  - {readout: 0.01}             # acts on counts and probabilities

outputs:
  samples: {counts: 1000}
  parity: {expectation: Z0 Z1}

expect:
  parity: {value: 0.98, atol: 1e-10}

method: density_matrix          # exact; statevector and mps average trajectories
