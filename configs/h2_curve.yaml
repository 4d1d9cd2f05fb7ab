description: H2's dissociation curve by VQE. Each optimum is then run under noise, and extrapolated to none.
parameters: {theta: 0, bond: 0}
circuit:
  qubits: 4
  gates: [{ry: 0, params: theta}, {cx: chain}, {x: [0, 1]}]
outputs:
  energy:
    expectation: >-
      c + z1 (Z0 + Z1) + z2 (Z2 + Z3) + j1 Z0 Z1 + j2 Z2 Z3 + (j - k) (Z0 Z2 + Z1 Z3) + j (Z0 Z3 + Z1 Z2)
      + k (X0 Y1 Y2 X3 + Y0 X1 X2 Y3 - X0 X1 Y2 Y3 - Y0 Y1 X2 X3)
sweep: h2_curve.csv
steps:
  search:
    minimize: {output: energy, over: theta, warm_start: true}
    expect: {energy: {value: exact, atol: 1e-7}}
  noisy:
    start: search
    noise: [{after: cx, depolarizing: 0.02 * scale}]
    sweep: {scale: [1, 2, 3, 4]}
    summaries:
      mitigated: {extrapolate: energy, over: scale, to: 0, fit: exponential}
    expect:
      energy: {min: exact + 0.01}
      mitigated: {value: exact, atol: 1.6e-4}  # a tenth of chemical accuracy
