# A GHZ state under gate and readout errors: exactly by density matrix, then by trajectories.
circuit:
  qubits: 8
  gates:
    - h: 0
    - cx: chain

noise:
  - {after: h, depolarizing: 0.001}
  - {after: cx, depolarizing: 0.01}
  - {readout: 0.02}

outputs:
  population: {probabilities: ["00000000", "11111111"]}
  parity: {expectation: X0 X1 X2 X3 X4 X5 X6 X7}   # readout errors leave expectations alone

trajectories: 4000
sweep:
  method: [density_matrix, statevector, mps]

expect:   # `sigmas` adds nothing where the value is exact
  population:   # by Qiskit Aer's density matrix
    value: {"00000000": 0.809580874/2, "11111111": 0.809580874/2}
    atol: 1e-9
    sigmas: 4
  parity: {value: 0.999 * 0.99**7, atol: 1e-10, sigmas: 4}
