# A GHZ state: twenty qubits that read all 0 or all 1.
circuit:
  qubits: 20
  gates:
    - h: 0
    - cx: chain

outputs:
  samples: {counts: 1000}
  ends: {expectation: Z0 Z19}   # the two ends always agree
  entropy: {entropy: [0, 1, 2]} # any part holds one bit

expect:
  ends: {value: 1}
  entropy: {value: 1}
