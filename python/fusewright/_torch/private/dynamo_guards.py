"""Guards that Dynamo lacks. When one fails, Dynamo compiles the function again."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._guards import TracingContext

_C: Any = torch._C
_PRECISIONS = (("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"))
_SWITCHES: tuple[Callable[[], object], ...] = (
    *(functools.partial(_C._get_fp32_precision_getter, *names) for names in _PRECISIONS),
    _C._get_cublas_allow_fp16_accumulation,
    _C._get_cublas_allow_fp16_reduced_precision_reduction,
    _C._get_cublas_allow_bf16_reduced_precision_reduction,
    _C._get_blas_preferred_backend,
    _C._get_cudnn_enabled,
    _C._get_cudnn_deterministic,
    _C._get_cudnn_benchmark,
    _C._get_mkldnn_enabled,
    _C._get_deterministic_algorithms,
    _C._get_flash_sdp_enabled,
    _C._get_mem_efficient_sdp_enabled,
    _C._get_cudnn_sdp_enabled,
    _C._get_math_sdp_enabled,
    _C._get_math_sdp_allow_fp16_bf16_reduction,
    lambda: tuple(_C._get_sdp_priority_order()),
)


def library_switches() -> tuple[object, ...]:
    """Gives the global settings that choose a library's kernel. Traces and CUDA graphs build them in."""
    return tuple([read() for read in _SWITCHES])


def guard_library_switches() -> None:
    """Ties the graph being compiled to the present `library_switches`."""

    def add(builder: Any, guard: Any) -> None:
        traced = library_switches()
        root = builder.guard_manager.root
        root.add_lambda_guard(lambda _: library_switches() == traced, ["library switches"], guard.user_stack)

    _install(add)


def guard_forward_mode() -> None:
    """Ties the graph being compiled to whether tensors may carry tangents."""
    _install(GuardBuilder.DUAL_LEVEL)


def guard_signs_of_zeros() -> None:
    """Dynamo compares a float that it has built into the graph by `==`, which takes -0.0 for 0.0."""
    context = TracingContext.try_get()
    guards = list(context.guards_context.dynamo_guards) if context else []

    def add(builder: Any, _: Any) -> None:
        for guard in guards:
            if guard.create_fn_name() not in ("CONSTANT_MATCH", "EQUALS_MATCH"):
                continue
            if type(value := builder.get(guard)) is float and value == 0:
                has_sign = functools.partial(_has_sign, math.copysign(1, value))
                manager = builder.get_guard_manager(guard)
                manager.add_lambda_guard(has_sign, [f"sign of {guard.name}"], guard.user_stack)

    _install(add)


def _has_sign(sign: float, value: object) -> bool:
    return isinstance(value, float) and math.copysign(1, value) == sign


def _install(add: Callable[[Any, Any], None]) -> None:
    if TracingContext.try_get() is not None:  # the backend may be called without Dynamo
        install_guard(GlobalStateSource().make_guard(add))
