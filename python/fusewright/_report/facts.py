"""Gathers what a report says of a plan: compiles its kernels and, on a GPU, times them."""

import functools
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from .. import _core
from .._callers import Line, printable
from .._progress import progress
from .formatting import counted, size_text
from .outline import Outline, Split

_LIBRARY_WORK = re.compile(r"mm\b|mv\b|matmul|linear|convolution|attention|dot\b")
_ARRAY_LIBRARY = re.compile(r"(numpy|scipy|cupyx?|jax)\.")
_BOOKKEEPING = re.compile(r"_|draw_seed$|getitem$")
_TYPES_SHOWN = 4
_LARGE_FACTOR, _LARGE_BYTES = 8, 1 << 20  # a temporary beyond both is pointed out
_SOURCES_SHOWN = 8
# These are shared by whatever equals them, so their origins would mislead.
_IDLE = ("input", "constant", "iota")

# A module of the user's model, and a line. Either may be unknown.
Source = tuple[str | None, Line | None]


@dataclass
class KernelFacts:
    """One kernel. What could not be found out is None."""

    kernel: _core.Kernel
    tiles: Sequence[str]  # one for each group that shares it
    sources: Sequence[Source] = ()
    binary: _core.Binary | None = None
    microseconds: float | None = None
    copy_microseconds: float | None = None

    @property
    def moved(self) -> int:
        """The bytes read and written."""
        return self.kernel.bytes_read + self.kernel.bytes_written

    @property
    def share_of_copy(self) -> float | None:
        """Its speed, over that of a copy which moves as many bytes."""
        own, copy = self.microseconds, self.copy_microseconds
        return copy / own if own and copy else None

    def figures(self) -> dict[str, str]:
        """Gives its tile and numbers in words, by heading."""
        kernel = self.kernel
        clusters = f", in clusters of {kernel.cluster}" if kernel.cluster > 1 else ""
        found = {"from": _sources_text(self.sources)} if self.sources else {}
        found["tile"] = kernel.tile
        if len(self.tiles) > 1:
            found["tile"] += "".join(f"\n{count} x {tile}" for tile, count in Counter(self.tiles).items())
        found["grid"] = f"{counted(kernel.blocks, 'block')} of {counted(kernel.threads, 'thread')}{clusters}"
        if self.binary is not None:
            spills = f", and {self.binary.spills} bytes spilled" if self.binary.spills else ""
            found["registers"] = f"{self.binary.registers}{spills}"
        found["bytes"] = f"{size_text(kernel.bytes_read)} read, {size_text(kernel.bytes_written)} written"
        if self.microseconds:
            found["time"] = f"{self.microseconds:.1f} us, {self.moved / self.microseconds / 1e3:,.0f} GB/s"
        if self.share_of_copy is not None:
            found["time"] += f", {self.share_of_copy:.0%} of copy speed"
        return found


@dataclass
class StepFacts:
    """Kernels, or one call that is left to the array library."""

    number: int
    call: str | None
    kernels: list[KernelFacts]
    splits: list[Split]

    @property
    def title(self) -> str:
        """What it runs."""
        return self.call or " + ".join(facts.kernel.name for facts in self.kernels) or "an empty array"


@dataclass
class Report:
    """One fusion, for one layout of its inputs."""

    plan: _core.Plan
    title: str = "Plan"
    code: str = ""
    ran_on: str = ""
    gpu: int | None = None  # on which to time it
    repeats: int = 1
    notes: list[str] = field(default_factory=list)
    sources: Sequence[Source] = ()  # of each node, under torch.compile

    def __post_init__(self) -> None:
        self.notes += _large_temporaries(self.outline)

    @functools.cached_property
    def outline(self) -> Outline:
        """The plan's records."""
        return _core.outline(self.plan)

    @functools.cached_property
    def kernels(self) -> list[KernelFacts]:
        """In the order in which they run."""
        launches = [(step, launch) for step in self.outline.steps for launch in step.launches]
        return [
            KernelFacts(kernel, launch.tiles, self._sources_of(step.nodes))
            for kernel, (step, launch) in zip(self.plan.kernels, launches, strict=True)
        ]

    def _sources_of(self, nodes: Sequence[int]) -> list[Source]:
        """Takes those of a step's nodes that compute something."""
        working = (k for k in nodes if self.sources and self.outline.nodes[k].operation not in _IDLE)
        return list(dict.fromkeys(self.sources[k] for k in working if any(self.sources[k])))

    @functools.cached_property
    def steps(self) -> list[StepFacts]:
        """In the order in which they run."""
        kernels = iter(self.kernels)
        steps = [
            StepFacts(number, step.call, [next(kernels) for _ in step.launches], [])
            for number, step in enumerate(self.outline.steps)
        ]
        for split in self.outline.splits:
            if split not in steps[split.second_step].splits:
                steps[split.second_step].splits.append(split)
        for step, call in _calls_awaited(self.outline).items():
            if not steps[step].splits:
                steps[step].splits.append(Split(call, step, f"it needs the result of {steps[call].call}"))
        return steps

    @property
    def signature(self) -> str:
        """The types of its inputs and outputs."""
        outline = self.outline
        sides = [outline.inputs, [each.node for each in outline.outputs]]
        inputs, outputs = (
            [type_text(outline.nodes[k].dtype, outline.nodes[k].shape) for k in side] for side in sides
        )
        names = map(outline.input_name, range(len(inputs)))
        inputs = [
            f"{printable(name)}: {text}" if name else text for name, text in zip(names, inputs, strict=True)
        ]
        return f"{_listed(inputs)} -> {_listed(outputs)}"

    @property
    def planned_for(self) -> str:
        """What it was planned for, and where it ran."""
        again = f"; {self.repeats} fusions have this plan" if self.repeats > 1 else ""
        return (
            f"planned for {self.outline.device}" + (f", ran on {self.ran_on}" if self.ran_on else "") + again
        )


def _large_temporaries(outline: Outline) -> list[str]:
    """Points out memory that the program's inputs and outputs give no hint of."""
    sizes = [
        math.prod(size for size, step in zip(x.sizes, x.strides, strict=True) if step) * x.width
        for x in outline.buffers
    ]
    ends = {*range(len(outline.inputs)), *(output.buffer for output in outline.outputs)}
    total = sum(sizes[k] for k in ends)
    limit = max(_LARGE_FACTOR * total, _LARGE_BYTES)
    return [
        f"A temporary, {type_text(buffer.dtype, buffer.sizes)}, takes {size_text(size)}, far more than the "
        f"{size_text(total)} of all inputs and outputs. The splits and calls below say why it is stored."
        for buffer, size in zip(outline.buffers, sizes, strict=True)
        if size > limit
    ]


def _calls_awaited(outline: Outline) -> dict[int, int]:
    """Gives, for each step of kernels that reads what a call makes, the last such call's step."""
    calls = (number for number, step in enumerate(outline.steps) if step.call is not None)
    made_by: dict[int, int] = {}  # by node
    for number, node in enumerate(outline.nodes):
        if node.operation == "call":
            made_by[number] = next(calls)
        elif node.operation == "result" and node.operands[0] in made_by:
            made_by[number] = made_by[node.operands[0]]
    awaited = {
        number: max(
            (made_by.get(k, -1) for node in step.nodes for k in outline.nodes[node].operands), default=-1
        )
        for number, step in enumerate(outline.steps)
    }
    return {step: call for step, call in awaited.items() if call >= 0}


def _sources_text(sources: Sequence[Source]) -> str:
    rows = ["  ".join(filter(None, (module, line and f"{line}  {line.code}"))) for module, line in sources]
    rest = [f"and {len(rows) - _SOURCES_SHOWN} more"] if len(rows) > _SOURCES_SHOWN else []
    return "\n".join(rows[:_SOURCES_SHOWN] + rest)


def type_text(dtype: str, shape: Sequence[int]) -> str:
    """Gives such as "float32[64, 1024]"."""
    return f"{dtype}{list(shape) or ''}"


def _listed(types: list[str]) -> str:
    rest = [f"and {len(types) - _TYPES_SHOWN} more"] if len(types) > _TYPES_SHOWN else []
    return ", ".join(types[:_TYPES_SHOWN] + rest) or "nothing"


def why_called(name: str) -> str:
    """Tells why an operator is in no kernel."""
    if _BOOKKEEPING.match(name):
        return "bookkeeping on the host"
    if _ARRAY_LIBRARY.match(name):
        return (
            "left to the array library, since no kernel is generated for this function with these arguments"
        )
    if _LIBRARY_WORK.search(name):
        return "left to PyTorch, whose libraries do matrix products, convolutions and attention"
    return "left to PyTorch, since no kernel is generated for this operator with these arguments"


def who_runs(calls: Iterable[str | None]) -> str:
    """Names what these calls are left to."""
    return "the array library" if any(_ARRAY_LIBRARY.match(name or "") for name in calls) else "PyTorch"


def totals(reports: Iterable[Report]) -> str:
    """Sums up in a line."""
    steps = [step for report in reports for step in report.steps]
    kernels = [facts for step in steps for facts in step.kernels]
    calls = sum(step.call is not None and not _BOOKKEEPING.match(step.call) for step in steps)
    parts = [counted(len(kernels), "kernel"), f"{size_text(sum(facts.moved for facts in kernels))} moved"]
    if kernels and all(facts.microseconds for facts in kernels):
        parts.append(f"{sum(facts.microseconds or 0 for facts in kernels):,.1f} us")
    left = f"{counted(calls, 'call')} left to {who_runs(step.call for step in steps)}"
    return ", ".join([*parts, left if calls else "nothing fell back"])


def split_source(source: str) -> tuple[str, str]:
    """Gives a kernel's helpers, and the rest."""
    helpers, _, own = source.rpartition("\n\n\n")
    return helpers, own


def gpu_for(architecture: int) -> int | None:
    """Gives the first GPU of this architecture, if there is one."""
    try:
        return next((k for k in range(_core.gpu_count()) if _core.gpu_info(k)[1] == architecture), None)
    except RuntimeError:  # no driver
        return None


def measure(reports: Sequence[Report]) -> None:
    """Fills in the kernels' registers and times. What cannot be had becomes a note."""
    total, done = sum(len(report.kernels) for report in reports), 0
    with (
        progress(lambda: f"measuring kernels, {done} of {total} done"),
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        for report in reports:
            binaries = pool.map(_core.Kernel.compile, [facts.kernel for facts in report.kernels])
            try:
                for facts, binary in zip(report.kernels, binaries, strict=True):
                    facts.binary = binary
                    done += 1
                if report.gpu is not None:
                    _time(report, report.gpu)
            except _core.InternalError:
                raise
            except RuntimeError as error:
                report.notes.append(f"Not measured: {str(error).splitlines()[0]}")


def _time(report: Report, gpu: int) -> None:
    for facts, microseconds in zip(report.kernels, _core.time_kernels(report.plan, gpu), strict=True):
        facts.microseconds = microseconds
        facts.copy_microseconds = _copy_microseconds(facts.moved, report.outline.architecture, gpu)


@functools.cache
def _copy_microseconds(moved: int, architecture: int, gpu: int) -> float | None:
    # Planning reads only an array's layout, so one element can stand for many.
    source = np.lib.stride_tricks.as_strided(np.empty(4, np.float32), (max(moved // 8, 1),), (4,))
    target = "sm_90" if architecture >= 90 else "sm_75"  # a copy differs only in its dependent launch
    fusion = _core.Fusion()
    fusion.output(fusion.store(fusion.tensor_input(_core.DType.float32, [-1])))
    return _core.time_kernels(_core.Executor(fusion).plan([source], target), gpu)[0]
