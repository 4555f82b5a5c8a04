"""Runs one random function, plain and decorated, on several sets of arguments."""

import traceback
import warnings

import fusewright as fw

from .comparison import TOLERANCES, assert_same, compare
from .programs import Program

CALLS = 3


def verdict(program: Program) -> str:
    """Gives "generated", "with library calls" or "refused". Raises for a difference, or another error."""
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
        except (TypeError, RuntimeError) as error:
            is_ours = str(error).startswith("<string>:")
            frames = traceback.extract_tb(error.__traceback__)
            is_pytorch_s = "/site-packages/torch/" in frames[-1].filename and any(
                x.name == "function" for x in frames
            )
            if is_ours or is_pytorch_s:  # either way it names the function's line
                return "refused"
            raise
        assert_same(decorated.__globals__["G"], plain.__globals__["G"])
    return "with library calls" if left else "generated"
