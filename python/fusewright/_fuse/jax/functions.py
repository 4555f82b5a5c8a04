"""`fusewright.NAME` for JAX arrays. `jax.numpy` follows the standard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from ..numbers import Number


def _of_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, **options: function(jnp.asarray(x, jnp.result_type(x, 1.0)), **options)


_OWN: dict[str, Callable[..., Any]] = {
    **{name: getattr(jax.scipy.special, name) for name in ("erf", "erfc", "erfinv")},
    **{
        name: _of_floats(getattr(jax.nn, name))
        for name in "log_softmax logsumexp sigmoid silu softmax".split()
    },
    "gelu": lambda x, approximate: jax.nn.gelu(x, approximate == "tanh"),
    "lgamma": _of_floats(jax.lax.lgamma),
    "relu": jax.nn.relu,
    "rsqrt": _of_floats(jax.lax.rsqrt),
}


def call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls the function. The bounds of a range set its size, so they must be plain numbers."""
    if name == "arange":
        args = [x._fixed() if type(x) is Number else x for x in args]
    args, kwargs = jax.tree.map(
        lambda x: x.__jax_array__() if type(x) is Number else x,
        (args, kwargs),
        is_leaf=lambda x: type(x) is Number,
    )
    return (_OWN.get(name) or getattr(jnp, name))(*args, **kwargs)
