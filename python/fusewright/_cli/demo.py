"""Define two fusions, show their plans and a kernel, then compile, run and check them."""

import argparse
import inspect
import math
import os
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import DataType, FusionDefinition
from .._core import Plan
from .._definition.handles import Value
from .._report.facts import Report, measure, split_source

_WIDTH = 4096


def bias_gelu(fd: FusionDefinition, dtype: DataType, x: Value, bias: Value) -> None:
    y = fd.ops.gelu(fd.ops.add(x, bias), approximate="tanh")
    fd.add_output(fd.ops.cast(y, dtype))


def add_rms_norm(fd: FusionDefinition, dtype: DataType, x: Value, residual: Value, weight: Value) -> None:
    total = fd.ops.cast(fd.ops.add(x, residual), dtype)
    fd.add_output(fd.ops.rms_norm(total, weight=weight, eps=1e-6))
    fd.add_output(total)


def define(definition: Callable[..., None], dtype: DataType, inputs: Sequence[Any]) -> FusionDefinition:
    """Records a definition for inputs of these ranks, and of any sizes."""
    with FusionDefinition() as fd:
        definition(fd, dtype, *(fd.define_tensor(shape=[-1] * x.ndim, dtype=dtype) for x in inputs))
    return fd


def _bias_gelu_reference(xp: Any, x: Any, bias: Any) -> list[Any]:
    v = x + bias
    return [v / 2 * (1 + xp.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3)))]


def _add_rms_norm_reference(xp: Any, x: Any, residual: Any, weight: Any) -> list[Any]:
    total = x + residual
    return [total / xp.sqrt((total**2).mean(axis=-1, keepdims=True) + 1e-6) * weight, total]


@dataclass(frozen=True)
class _Example:
    title: str
    definition: Callable[..., None]
    reference: Callable[..., list[Any]]
    ranks: tuple[int, ...]


_EXAMPLES = (
    _Example("Bias + GELU", bias_gelu, _bias_gelu_reference, (2, 1)),
    _Example("Residual + RMS norm", add_rms_norm, _add_rms_norm_reference, (2, 2, 1)),
)


@dataclass(frozen=True)
class _Machine:
    description: str
    xp: Any  # NumPy or PyTorch
    random: Callable[[tuple[int, ...]], Any]
    rows: int
    dtype: DataType
    tolerance: float  # of an element's error, relative to its size plus one
    has_gpu: bool


def _cpu(reason: str) -> _Machine:
    simulated = os.environ.get("FUSEWRIGHT_SIMULATE", "") not in ("", "0")
    generator = np.random.default_rng(0)
    return _Machine(
        description=f"the CPU{', under the simulator' if simulated else ''} ({reason})",
        xp=np,
        random=lambda shape: generator.standard_normal(shape, dtype=np.float32),
        rows=64,
        dtype=DataType.Float,
        tolerance=1e-5,
        has_gpu=False,
    )


def _find_machine() -> _Machine:
    try:
        import torch
    except ImportError:
        return _cpu("running on a GPU needs PyTorch, which is not installed")
    if not torch.cuda.is_available():
        return _cpu("PyTorch finds no GPU")
    torch.manual_seed(0)
    return _Machine(
        description=f"the GPU, {torch.cuda.get_device_name()}",
        xp=torch,
        random=lambda shape: torch.randn(shape, dtype=torch.bfloat16, device="cuda"),
        rows=16384,
        dtype=DataType.BFloat16,
        tolerance=2**-7,  # two roundings to bfloat16
        has_gpu=True,
    )


def _show(heading: str, body: str) -> None:
    print(f"{heading}:\n{textwrap.indent(body.rstrip(), '    ')}\n")


def _show_figures(plan: Plan, machine: _Machine) -> None:
    report = Report(plan, gpu=0 if machine.has_gpu else None)
    measure([report])
    lines = [f"{heading}: {text}" for facts in report.kernels for heading, text in facts.figures().items()]
    _show("Measured", "\n".join(lines + report.notes))


def _check(example: _Example, machine: _Machine, inputs: list[Any], outputs: list[Any]) -> bool:
    xp = machine.xp
    expected = example.reference(xp, *(xp.asarray(x, dtype=xp.float64) for x in inputs))
    errors = [
        float((abs(got - want) / (abs(want) + 1)).max()) for got, want in zip(outputs, expected, strict=True)
    ]
    is_right = all(error <= machine.tolerance for error in errors)
    verdict = "right" if is_right else "WRONG"
    print(
        f"Checked against {xp.__name__} in float64: {verdict}, with a largest error of {np.max(errors):.1e}"
    )
    return is_right


def _present(example: _Example, machine: _Machine, with_source: bool) -> bool:
    inputs = [machine.random((machine.rows, _WIDTH)[-rank:]) for rank in example.ranks]
    print(f"\n== {example.title}, {machine.rows} x {_WIDTH}, {inputs[0].dtype} ==\n")
    _show("Definition", inspect.getsource(example.definition))
    fd = define(example.definition, machine.dtype, inputs)
    plan = fd.plan(inputs, target=None if machine.has_gpu else "sm_90")
    _show("Plan", str(plan))
    if with_source:
        helpers, kernel = split_source(plan.kernels[0].source)
        _show(f"Kernel, after {len(helpers.splitlines())} lines of helpers", kernel)
    outputs = fd.execute(inputs)
    _show_figures(plan, machine)
    print(f"Ran on {machine.description}")
    return _check(example, machine, inputs, outputs)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    parser.add_argument("--cpu", action="store_true", help="run on the CPU even if there is a GPU")


def run(options: argparse.Namespace) -> int:
    """Gives 0 if every result is right."""
    machine = _cpu("as --cpu asks") if options.cpu else _find_machine()
    results = [_present(example, machine, with_source=example is _EXAMPLES[0]) for example in _EXAMPLES]
    return 0 if all(results) else 1
