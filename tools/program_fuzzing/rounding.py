"""How far rounding alone can move each result of a program.

The yardstick is the same program in float64. One run can be near it by luck, so further float64 runs add a
rounding error of the program's coarsest type to each result that this type cannot hold.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .arguments import COMPLEX, FLOATS
from .runs import Key, Run, unspoiled

NOISY_RUNS = 6
MARGIN = 4
_WIDE = dict.fromkeys(FLOATS, "torch.float64") | dict.fromkeys(COMPLEX, "torch.complex128")


class Rounding:
    """The tolerances of one script. The float64 runs are made when a result first needs them."""

    def __init__(self, script: str, eager: Run) -> None:
        self._script, self._eager = script, eager
        # Arithmetic on integers gives float32, so no program is sure to be finer.
        narrow = [dtype for dtype in (torch.bfloat16, torch.float16) if str(dtype) in script]
        self._coarsest = narrow[0] if narrow else torch.float32

    def is_near(self, key: Key, got: torch.Tensor) -> bool:
        """Tells whether this is eager mode's value but for its last bits."""
        expected = self._eager.values[key]
        if got.shape != expected.shape or not expected.is_floating_point() or expected.numel() == 0:
            return torch.equal(got, expected)
        return _distance(got, expected) <= self._last_bits(expected)

    def explains(self, key: Key, got: torch.Tensor) -> bool:
        """Tells whether this, of the right shape, is eager mode's value but for each step's rounding."""
        expected = self._eager.values[key]
        if self.is_near(key, got):
            return True
        if not expected.is_floating_point():
            return False
        exact, *noisy = (run.values[key] for run in self._wide_runs)
        spread = max(_distance(each, exact) for each in (expected, *noisy))
        return _distance(got, expected) <= self._last_bits(expected) + MARGIN * spread

    def _last_bits(self, expected: torch.Tensor) -> float:
        return 2 * torch.finfo(self._coarsest).eps * max(1.0, float(expected.abs().max()))

    @functools.cached_property
    def _wide_runs(self) -> list[Run]:
        # A conversion must go on making a copy once both of its types are float64.
        script = re.sub(r"\.to\((torch\.\w+)\)(?!\.view)", r".to(\1, copy=True)", self._script)
        script = re.sub(r"\.to\(torch\.\w+\)\.view\((torch\.\w+)\)|torch\.\w+", _widened, script)
        with _default_float64():
            runs = [unspoiled(script, "cpu")]
            for seed in range(NOISY_RUNS):
                with _Noise(self._coarsest, seed):
                    runs.append(unspoiled(script, "cpu"))
        for run in runs:
            if run.error is not None:
                raise AssertionError("the program does not run in float64") from run.error
        return runs


def _widened(found: re.Match[str]) -> str:
    """Gives a name's wide type. A view of another type sees the bits of the original types, in a copy."""
    if found[1] is None:
        return _WIDE.get(found[0], found[0])
    return f"{found[0]}.to({_WIDE.get(found[1], found[1])})"


def _distance(a: torch.Tensor, b: torch.Tensor) -> float:
    return float((a.double() - b.double()).abs().max())


@contextlib.contextmanager
def _default_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class _Noise(TorchDispatchMode):
    def __init__(self, coarsest: torch.dtype, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._coarsest, self._source = coarsest, torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs or {}))
        is_copy = func in (torch.ops.aten.clone.default, torch.ops.aten._to_copy.default)
        if not (is_copy or func.is_view or torch.Tag.inplace_view in func.tags):
            for result in tree_leaves(results):
                # The gradient of `sgn` has no memory, and its sums are laid out on the meta device.
                has_memory = torch.is_tensor(result) and not (result._is_zerotensor() or result.is_meta)
                if has_memory and 0 not in result.stride() and not result.is_conj():
                    parts = torch.view_as_real(result.data) if result.is_complex() else result.data
                    if parts.is_floating_point():
                        self._disturb(parts)
        return results

    def _disturb(self, x: torch.Tensor) -> None:
        # Functions such as GELU cancel terms of about 1, so the error does not shrink with the result.
        size = torch.finfo(self._coarsest).eps / 2 * x.abs().clamp(min=1)
        error = size * (2 * torch.rand(x.shape, generator=self._source) - 1)
        x.copy_(torch.where(x == x.to(self._coarsest), x, x + error))  # adding 0 would turn -0 into +0
