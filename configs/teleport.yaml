# A circuit from an OpenQASM file, with measurements that steer later gates.
parameters: {theta: pi/3}       # binds the file's `input`
circuit: {qasm: teleport.qasm}

outputs:
  samples: {counts: 1000}                    # all three bits
  received: {probabilities: all, bits: [2]}  # exact over the four branches
  x: {expectation: X2}                       # taken before the final measurement

expect:
  received: {value: {"1": sin(theta/2)**2}, atol: 1e-10}
  x: {value: sin(theta), atol: 1e-10}
