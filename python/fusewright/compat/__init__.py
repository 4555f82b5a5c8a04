"""Lets programs that import `nvfuser` or `nvfuser_direct` run on Fusewright."""

import sys

__all__ = ["install"]


def install(*, strict: bool = False) -> None:
    """Makes both names import Fusewright in this process, even where nvFuser is installed.

    With `strict`, definitions that Fusewright can run and nvFuser cannot raise from then on.
    It raises RuntimeError if another module has been imported by either name.
    """
    from . import _checks
    from ._modules import MODULES

    for name, module in MODULES.items():
        if sys.modules.get(name) not in (None, module):
            raise RuntimeError(
                f"install must come before the import of {name}, but that is {sys.modules[name]}"
            )
    sys.modules.update(MODULES)
    _checks.is_strict |= strict
