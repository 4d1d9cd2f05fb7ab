description: A Néel state melts in a Heisenberg chain with random fields. Averaged, and extrapolated in the bond cap.
parameters:
  field: {size: 14, normal: [0, 1.5]}
circuit:
  qubits: 14
  gates:
    - x: 1..13 by 2
    - repeat: 5
      gates:
        - repeat: 2
          gates: [{rxx: chain, params: 0.2}, {ryy: chain, params: 0.2}, {rzz: chain, params: 0.2}, {rz: all, params: field}]
        - snapshot: t
outputs:
  z: {expectation: Z6, at: t}
method: mps
sweep:
  seed: {from: 1, to: 8, points: 8}
  mps.max_bond: [6, 8, 12]
summaries:
  converged: {extrapolate: z, over: mps.max_bond, to: .inf}
  average: {mean: converged, over: seed}
expect:
  # The same average with `method: statevector`.
  average: {value: [0.62136, 0.24055, 0.13135, 0.25472, 0.35024], atol: 1e-3}
