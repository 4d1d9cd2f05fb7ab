# IBM's 127-qubit kicked Ising circuit under gate noise, to a stated accuracy.
# No exact method fits its twelve steps, so `auto` refines Pauli propagation until the error is small enough.
parameters: {theta: pi/16}
circuit:
  qubits: 127
  edges: {heavy_hex: 127}
  gates:
    - {repeat: 12, gates: [{rx: all, params: theta}, {rzz: edges, params: -pi/2}]}
noise:
  - {after: rzz, depolarizing: 0.01}

outputs:
  z62: {expectation: Z62, tolerance: 1e-3}

expect:
  z62: {value: 0.68065, atol: 1e-3}  # by paulistrings-rs, at a cutoff of 1e-6
