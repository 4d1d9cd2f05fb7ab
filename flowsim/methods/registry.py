"""Every method, by the name that it has in a config and in the results."""

from flowsim.methods.density.method import DensityMatrix
from flowsim.methods.method import Method
from flowsim.methods.mps.method import Mps
from flowsim.methods.pauli_propagation.method import PauliPropagation
from flowsim.methods.peps.method import Peps
from flowsim.methods.stabilizer.method import Stabilizer
from flowsim.methods.statevector.method import StateVector
from flowsim.methods.tensor_network.method import TensorNetwork

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        StateVector(),
        Mps(),
        DensityMatrix(),
        Stabilizer(),
        TensorNetwork(),
        Peps(),
        PauliPropagation(),
    )
}
