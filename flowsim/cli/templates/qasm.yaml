# A circuit from an OpenQASM 2 or 3 file.
parameters: {theta: pi/3}       # the value of the file's `input`
circuit: {qasm: qasm.qasm}

outputs:
  samples: {counts: 1000}
  exact: {probabilities: all}

expect:
  exact: {value: {"11": sin(theta/2)**2}, atol: 1e-10}
