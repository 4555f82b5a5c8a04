"""Runs one random function, plain and decorated, on several sets of arguments."""

import warnings

import fusewright as fw

from .comparison import TOLERANCES, assert_same, compare
from .programs import Program

CALLS = 3


def verdict(program: Program) -> str:
    """Gives "generated", "with library calls", "unfused" or "refused". Raises for a difference."""
    plain, decorated = program.function(), program.function()
    fused, left = fw.fuse(decorated), {}
    # An error in one float type may show in a wider one.
    options = {"least_scale": program.scale, "tolerance": TOLERANCES[2 if program.is_narrow else 4]}
    for call in range(CALLS):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                program.function()(*program.arguments(call))
        except Exception:  # the plain function cannot take these sizes or values
            continue
        try:
            left |= compare(plain, lambda call=call: program.arguments(call), fused, **options)
        except TypeError as error:
            if str(error).startswith("<string>:"):  # it names the function's line
                return "refused"
            raise
        assert_same(decorated.__globals__["G"], plain.__globals__["G"])
    if any(name.startswith("function") for name in left):
        return "unfused"
    return "with library calls" if left else "generated"
