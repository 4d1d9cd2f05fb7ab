# Spins in random fields, averaged over the disorder. Each seed is an independent point.
parameters:
  field: {size: 10, uniform: [-1, 1]}
observables:
  H:
    - {sum: X(i) X(j) + Y(i) Y(j) + Z(i) Z(j), over: chain}
    - {sum: W field(i) Z(i), over: all}
circuit:
  qubits: 10
  gates:
    - x: [0, 2, 4, 6, 8]
    - repeat: 20
      gates: [{evolve: H, time: 0.1, trotter: {steps: 2, order: 2}}, {snapshot: t}]

outputs:
  spin: {expectation: Z5, at: t}

sweep:
  W: [1, 4, 10]
  seed: {from: 1, to: 16, points: 16}
summaries:
  average: {mean: spin, over: seed}
budget: {time: 30 min}
