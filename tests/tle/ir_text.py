"""Tests a pass on a few lines of TLE IR."""

from tle_codegen import ir


def parse(text):
    """A verified function, from the text that ``kernel.asm["tle"]`` shows."""
    return ir.verify(ir.parse_function(text))


def anonymous(function):
    """The function's text with its values numbered, and with no locations."""
    function = ir.Rewriter().run(function)
    for op in function.walk():
        op.location = None
        for value in [*function.args, *op.results, *(arg for region in op.regions for arg in region.args)]:
            value.name = ""
    return ir.print_function(function)


def assert_rewrites(run, before, after):
    """``run`` makes ``after`` of ``before``, whatever it names the values, and leaves its input alone."""
    function = parse(before)
    assert anonymous(ir.verify(run(function))) == anonymous(parse(after))
    assert anonymous(function) == anonymous(parse(before))
