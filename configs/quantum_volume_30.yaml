# A large run for a GPU: 450 random two-qubit gates on a state of 16 GiB.
# Without one at hand, see what it would take: flowsim plan configs/quantum_volume_30.yaml --machine h100
circuit: {generator: quantum_volume, qubits: 30, depth: 30}
method: statevector
device: gpu
budget: {device_memory: 20 GiB}

outputs:
  samples: {counts: 1000}
  z: {expectation: {each: Z}}
  entropy: {entropy: [0, 15, 29]}

expect:   # so deep a circuit leaves any few qubits almost fully mixed
  z: {value: 0, atol: 1e-3}
  entropy: {value: 3, atol: 1e-4}
