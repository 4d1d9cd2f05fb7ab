# The ground state of the hydrogen molecule by VQE, with adjoint gradients.
parameters: {theta: [0, 0, 0]}
circuit:
  qubits: 4
  gates:
    - x: [0, 1]   # the Hartree-Fock state
    - {double_excitation: [0, 1, 2, 3], params: theta(0)}
    - {single_excitation: [0, 2], params: theta(1)}
    - {single_excitation: [1, 3], params: theta(2)}

outputs:
  energy: {expectation: {file: h2.paulis}}

minimize: {output: energy, over: [theta]}

expect:
  energy: {value: -1.137270174625, atol: 1e-8}   # full configuration interaction, from OpenFermion's data
