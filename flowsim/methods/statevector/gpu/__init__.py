"""The GPU backend: one source for CUDA and HIP. The state is an array of complex numbers."""
