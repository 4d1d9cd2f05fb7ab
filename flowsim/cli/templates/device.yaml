# The parity of a noisy GHZ state, extrapolated to zero noise.
circuit:
  qubits: 6
  gates: [{h: 0}, {cx: chain}]

noise:
  - {after: cx, depolarizing: 0.02*scale}
  - {after: cx, amplitude_damping: 0.005*scale}
  - {readout: 0.01*scale}

outputs:
  parity: {expectation: X0 X1 X2 X3 X4 X5, shots: 20000}
  samples: {counts: 4000}

sweep: {scale: [1, 1.5, 2, 2.5, 3]}
summaries:
  mitigated: {extrapolate: parity, over: scale, fit: exponential, asymptote: 0}
expect:
  mitigated: {value: 1, sigmas: 4}
