"""The `_foreach_*` operators: each item is translated as the plain operator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...._core import Value
from ..context import Context
from ..registry import TRANSLATIONS, Declined, translates
from . import elementwise, reductions, views  # noqa: F401  # their translations are looked up below

aten = torch.ops.aten

_DEFAULT_OVERLOAD = (
    "abs acos addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh erf erfc exp expm1 floor "
    "frac lgamma log log10 log1p log2 max neg reciprocal round rsqrt sigmoid sign sin sinh "
    "sqrt tan tanh trunc"
)
_PLAIN = {
    **{name: getattr(aten, name).default for name in _DEFAULT_OVERLOAD.split()},
    **{name: getattr(aten, name).Tensor for name in ("add", "sub", "mul", "div", "lerp")},
    "maximum": aten.clamp_min.default,
    "minimum": aten.clamp_max.default,
    "pow": aten.pow.Tensor_Tensor,
}


def _each(plain: Callable[..., Value], context: Context, *args: Any, **kwargs: Any) -> list[Value]:
    if any(isinstance(arg, Value) and arg.rank > 0 for arg in args):
        raise Declined  # one number for each item, in a host tensor
    items = (replace(context, result=result) for result in context.result)
    return [
        plain(item, *(arg[k] if isinstance(arg, list | tuple) else arg for arg in args), **kwargs)
        for k, item in enumerate(items)
    ]


for _name, _operator in _PLAIN.items():
    translates(getattr(aten, f"_foreach_{_name}"))(partial(_each, TRANSLATIONS[_operator]))
translates(aten._foreach_zero)(partial(_each, lambda item, _: item.fusion.full(item.shape, 0, item.dtype)))
translates(aten._foreach_powsum)(partial(_each, reductions.sum_of_powers))
_norm = TRANSLATIONS[aten.linalg_vector_norm.default]
translates(aten._foreach_norm)(partial(_each, lambda item, x, order=2, *_, **__: _norm(item, x, order)))
