"""How the benchmarks check a result, and time all but the device, which timing.py does."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from timing import clone, device_microseconds

TOLERANCE = {
    torch.float8_e4m3fn: 2e-2,
    torch.bfloat16: 1e-2,
    torch.float16: 2e-3,
    torch.float32: 1e-4,
    torch.float64: 1e-6,
}


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    """Gives every compiler an empty disk cache, here and in children. Enter it before CUDA starts."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        names = ("FUSEWRIGHT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        folders = {name: os.path.join(root, name.lower()) for name in names}
        with mock.patch.dict(os.environ, folders, CUDA_CACHE_DISABLE="1"):
            yield


@contextlib.contextmanager
def gpu_turn() -> Iterator[None]:
    """Processes compile side by side, and take turns on the GPU."""
    with open(Path(tempfile.gettempdir(), "gpu-turn.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def synchronize() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def wall_seconds(call: Callable[[], object], count: int = 1) -> float:
    """The mean time of a call, until the device has finished."""
    synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    synchronize()
    return (time.perf_counter() - start) / count


def compiled(fn: Callable, runner: str) -> Callable:
    if runner == "eager":
        return fn
    torch.compiler.reset()
    if runner == "inductor-tuned":
        return torch.compile(fn, fullgraph=True, dynamic=False, mode="max-autotune-no-cudagraphs")
    return torch.compile(fn, fullgraph=True, dynamic=False, backend=runner)


def least_bytes(fn: Callable, args: tuple) -> int:
    """Every input read once; every output, and every input that fn changes, written once.

    A function that writes only a small part of an input states its bytes itself, as `fn.bytes`.
    """
    if hasattr(fn, "bytes"):
        return fn.bytes
    inputs = clone(args)
    outputs = tree_leaves(fn(*inputs))
    pairs = zip(tree_leaves(inputs), tree_leaves(args), strict=True)
    changed = [new for new, old in pairs if not torch.equal(new, old)]
    return sum(tensor.nbytes for tensor in tree_leaves(args) + outputs + changed)


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor.clone()


def check(candidate: Callable, fn: Callable, args: tuple, reference: Callable | None = None) -> None:
    """Raises unless the candidate's outputs, and its changes to inputs, are those of fn in float32."""
    inputs, wide = clone(args), tree_map_only(torch.Tensor, widen, args)
    outputs = candidate(*inputs)
    expected = reference(outputs, *wide) if reference else fn(*wide)
    dtypes = [tensor.dtype for tensor in tree_leaves(fn(*clone(args)))]
    assert [tensor.dtype for tensor in tree_leaves(outputs)] == dtypes, "dtypes differ from eager's"
    for got, want in zip(tree_leaves((outputs, inputs)), tree_leaves((expected, wide)), strict=True):
        assert got.shape == want.shape, f"shape {got.shape}, not {want.shape}"
        if got.is_floating_point():
            error = ((got.float() - want.float()).norm() / want.float().norm()).item()
            assert error <= TOLERANCE[got.dtype], f"relative error {error:.1e} in a {got.dtype} result"
        else:
            assert torch.equal(got, want), f"a {got.dtype} result differs"


def measure(runner: str, candidate: Callable, case: tuple, moved: int | None) -> dict[str, float]:
    """Times the first call, checks the result, and then times the device, unless `moved` is None.

    `case` is what Workload.build gives. A failure is printed and gets no figures, so that one broken
    workload does not cost the rest of the table.
    """
    fn, args, *reference = case
    try:
        inputs = clone(args)
        figures = {f"{runner} first call s": wall_seconds(lambda: candidate(*inputs))}
        check(candidate, fn, args, *reference)
        if moved is not None:
            figures[runner] = device_microseconds(candidate, args, moved)
    except Exception as error:
        print(f"{runner} failed on the next row: {type(error).__name__}: {str(error)[:1000]}", flush=True)
        return {}
    return figures
