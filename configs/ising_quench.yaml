# A ring of aligned spins after a transverse field is switched on: H = -J ΣZZ - h ΣX, in Trotter steps.
# The whole time series comes from one evolution.
parameters: {J: 1, h: 1.5, dt: 0.1}
circuit:
  qubits: 12
  gates:
    - repeat: 12
      gates:
        - {rzz: ring, params: -2*J*dt}
        - {rx: all, params: -2*h*dt}
        - {snapshot: step, dt: dt}

outputs:
  magnetisation: {expectation: {mean: Z}, at: step}
  half_ring: {entropy: [0, 1, 2, 3, 4, 5], at: step}

expect:
  magnetisation:  # by Qiskit's Statevector
    value: [0.955336489, 0.831928501, 0.656408140, 0.459892465, 0.267798922, 0.096113472,
            -0.046814210, -0.157206115, -0.234407645, -0.280732963, -0.300907162, -0.300534412]
    atol: 1e-8
