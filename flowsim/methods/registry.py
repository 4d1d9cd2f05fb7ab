"""Every method, by the name that it has in a config and in the results."""

from flowsim.methods.density.method import DensityMatrix
from flowsim.methods.method import Method
from flowsim.methods.mps.method import Mps
from flowsim.methods.stabilizer.method import Stabilizer
from flowsim.methods.statevector.method import StateVector

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        StateVector(),
        Mps(),
        DensityMatrix(),
        Stabilizer(),
    )
}
