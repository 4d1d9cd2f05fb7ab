# A GHZ state: qubits that read all 0 or all 1.
circuit:
  qubits: 5
  gates:
    - h: 0
    - cx: chain                 # on 0 and 1, then 1 and 2, and so on

outputs:
  samples: {counts: 1000}
  ends: {expectation: Z0 Z4}

expect:                         # a miss ends the run with exit code 4
  ends: {value: 1, atol: 1e-10}

method: auto                    # or statevector, mps, density_matrix
device: auto                    # or cpu, gpu
# budget: {host_memory: 4 GiB, time: 10 min}
