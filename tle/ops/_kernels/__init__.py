"""The kernels behind the operators."""
