"""The table of rules, which the other modules of this package fill."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)
RULES: dict[object, Rule] = {}  # each takes the tracer, and then its function's arguments
CREATING: set[object] = {np.tri, np.indices, np.identity}  # these are traced even without a traced argument
TAKING_SELECTIONS: set[object] = set()


def rule(*functions: object) -> Callable[[_Rule], _Rule]:
    """Registers what generates these functions. It raises an error for arguments that it cannot take."""

    def register(body: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(functions, body))
        return body

    return register
