# A chain of 60 spins starts in the ground state of H = -ΣZZ - 2 ΣX, and the field then drops to 1.2.
observables:
  before: [{sum: -Z(i) Z(j), over: chain}, {sum: -2 X(i), over: all}]
  after: [{sum: -Z(i) Z(j), over: chain}, {sum: -1.2 X(i), over: all}]
circuit:
  qubits: 60
  initial_state: {ground_state: before}
  gates:
    - repeat: 8
      gates: [{evolve: after, time: 0.125}, {snapshot: t}]

outputs:
  energy: {expectation: after, at: t}
  zz: {correlations: ZZ, at: t}
  entropy: {entropy: cuts, at: t}
  pair: {expectation: Z28 Z31, at: t}
  half: {entropy: 0..29, at: t}

expect:  # by the chain's free fermions
  energy: {value: -82.5928725384, atol: 1e-8}
  pair:
    value: [0.044078073, 0.053466228, 0.071349601, 0.100408927, 0.141427995, 0.190509649, 0.238555205, 0.274235549]
    atol: 1e-6
  half:
    value: [0.160789123, 0.237511863, 0.323277166, 0.396423125, 0.451650255, 0.494792860, 0.534918403, 0.577229427]
    atol: 1e-6
