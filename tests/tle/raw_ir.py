"""Runs functions that a test has built in TLE IR."""

from tle_codegen.check import run_function
from tle_codegen.target import KernelSource, Parameter, get_target


def run_on_cpu_and_checker(function, tensors):
    """What each of the two makes of copies of the tensors, which are the function's arguments."""
    actual, expected = ([tensor.clone() for tensor in tensors] for _ in range(2))
    types = [f"*{'fp' if tensor.is_floating_point() else 'i'}{8 * tensor.itemsize}" for tensor in tensors]
    parameters = [Parameter(f"x{position}", type) for position, type in enumerate(types)]
    for argument, parameter in zip(function.args, parameters):
        argument.name = parameter.name
    source, cpu = KernelSource(function.name, function.location, parameters, lambda: function), get_target("cpu")
    cpu.load(cpu.compile(source, {}), source)((1, 1, 1), actual)
    run_function(function, (1, 1, 1), expected, diagnose=False)
    return actual, expected
