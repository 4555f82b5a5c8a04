"""What `torch.compile(mode=..., options=...)` may set."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from .private.higher_order import inductor_setting

# The options that each of Inductor's modes stands for.
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {"autotune": True, "cuda_graphs": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
    "lite": {"fuse_random": False},
}

# Each of these options of Inductor's, when it is on, stands for one of ours.
_EQUIVALENTS = {
    "triton.cudagraphs": ("cuda_graphs", True),
    "max_autotune": ("autotune", True),
    "max_autotune_pointwise": ("autotune", True),
    "coordinate_descent_tuning": ("autotune", True),
    "fallback_random": ("fuse_random", False),
}
# These steer how Inductor reaches a result. Fusewright makes those choices itself, and always rounds as eager
# mode.
_HINTS = """
    aggressive_fusion assume_aligned_inputs benchmark_combo_kernel benchmark_fusion benchmark_kernel
    combo_kernels compile_threads conv_1x1_as_mm coordinate_descent_check_all_directions cpp_wrapper dce
    emulate_precision_casts enable_auto_functionalized_v2 epilogue_fusion force_fuse_int_mm_with_mul
    force_layout_optimization freezing fx_graph_cache fx_graph_remote_cache graph_partition group_fusion
    layout_optimization max_autotune_gemm max_autotune_gemm_backends memory_planning pattern_matcher
    permute_fusion prologue_fusion reorder_for_locality reorder_for_peak_memory shape_padding size_asserts
    split_reductions triton.cudagraph_trees triton.multi_kernel triton.cooperative_reductions
    triton.unique_kernel_names
""".split()
_ADVICE = {
    "trace.": "run `fusewright explain` on the script",
    "triton.cudagraph": "use 'cuda_graphs'",
    "deterministic": "use 'batch_invariant', or torch.use_deterministic_algorithms",
    "max_autotune": "use 'autotune'",
}


@dataclass(frozen=True)
class Options:
    """The options, with their defaults."""

    fuse_random: bool = True
    autotune: bool = False
    batch_invariant: bool = False
    cuda_graphs: bool = False


def parse(mode: str | None, options: Mapping[str, Any] | None) -> Options:
    """Gives the options that `torch._inductor.config` implies, then the mode's, then those that are named."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}, but is {mode!r}")
    own = [field.name for field in fields(Options)]
    given = {str(name).replace("-", "_"): value for name, value in (options or {}).items()}
    for name, value in given.items():
        if name not in (*own, *_EQUIVALENTS, *_HINTS):
            raise ValueError(
                f"an option must be one of {', '.join(map(repr, own))}, but is {name!r}{_advice(name)}"
            )
        if name not in _HINTS and type(value) is not bool:
            raise TypeError(f"option {name!r} must be a bool, but is {value!r}")
    implied = dict(ours for name, ours in _EQUIVALENTS.items() if given.get(name, inductor_setting(name)))
    return Options(
        **implied | _MODES[mode or "default"] | {name: given[name] for name in own if name in given}
    )


def _advice(name: str) -> str:
    try:
        inductor_setting(name)
    except AttributeError:
        return ""
    advice = (text for start, text in _ADVICE.items() if name.startswith(start))
    return f". That is an option of Inductor's; here, {next(advice, 'leave it out')}"
