# An Ising chain starts in its ground state, and the field then drops to h.
observables:
  before: [{sum: -Z(i) Z(j), over: chain}, {sum: -2 X(i), over: all}]
  after: [{sum: -Z(i) Z(j), over: chain}, {sum: -h X(i), over: all}]
parameters: {h: 0.5}
circuit:
  qubits: 14
  initial_state: {ground_state: before}
  gates:
    - snapshot: t
    - repeat: 30
      gates: [{evolve: after, time: 0.1}, {snapshot: t}]

outputs:
  magnetisation: {expectation: {mean: X}, at: t}
  zz: {correlations: ZZ, connected: true, at: t}
  entropy: {entropy: cuts, at: t}
