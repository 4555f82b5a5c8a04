"""Every kind of tile, as generated kernels against the float64 evaluator."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import tile_cases
from definition_cases import DTYPES, INF, NAN, NARROW
from tile_cases import CASES, Case, column_sum, core_type, normal, shaped, wide

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
each_float = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])


def bits(x):
    return x.contiguous().view(torch.uint8).cpu()


@each_float
@each_case
def test_tile_is_right_and_both_forms_give_the_same_bits(kernel_executor, case, dtype):
    results = []
    for dynamic in (False, True):
        inputs = case.inputs(dtype, kernel_executor)
        results.append(case.check(inputs, case.executor(inputs, dynamic=dynamic)) + inputs)
    if case.calls == "scatter" and kernel_executor == "cuda":
        return  # the order of atomic additions is open
    for literal, general in zip(*results, strict=True):
        assert torch.equal(bits(literal), bits(general))


def exact_factors(f, x):
    """Keeps the signs and what is not finite. Products of the rest neither round nor overflow."""
    size = f.map("abs", [x])
    finite = f.map("where", [f.map("lt", [size, 2**-8]), f.constant(2, x.dtype), f.constant(1, x.dtype)])
    return f.map("where", [f.map("lt", [size, INF]), f.map("copysign", [finite, x]), x])


def exponentials(f, x, axis, op="exp", rate=1.0):
    return f.map(op, [f.map("mul", [f.map("sub", [x, f.reduce("amax", x, [axis], True)]), rate])])


def weighted_exponentials(f, x, axis):
    """The weight is the magnitude, so a mask of the least float is a huge one."""
    return [f.reduce("sum", f.map("mul", [exponentials(f, x, axis), f.map("abs", [x])]), [axis], False)]


# Each reducer gives its results for one axis.
REDUCERS = {
    "sum": lambda f, x, axis: [f.reduce("sum", x, [axis], False)],
    "prod": lambda f, x, axis: [f.reduce("prod", exact_factors(f, x), [axis], False)],
    "extremes": lambda f, x, axis: [f.reduce(name, x, [axis], False) for name in ("amin", "amax")],
    "argmin": lambda f, x, axis: f.reduce_pair("argmin", x, [axis], False),
    "argmax": lambda f, x, axis: f.reduce_pair("argmax", x, [axis], False),
    "logsumexp": lambda f, x, axis: [f.logsumexp(x, [axis], False)],
    "scaled exp2": lambda f, x, axis: [f.reduce("sum", exponentials(f, x, axis, "exp2", 0.3), [axis], False)],
    "weighted": weighted_exponentials,
    "variance": lambda f, x, axis: f.var_mean(x, [axis], 1, False),
}
# The case whose tile is forced, the number of rows, their length, and the axis along which they lie.
REDUCING_TILES = {
    "warp": (CASES["held in a warp"], 37, 72, 1),
    "block": (CASES["held in a block"], 13, 1000, 1),
    "cluster": (CASES["held in a cluster"], 13, 1032, 1),
    "streamed": (CASES["streamed"], 13, 3080, 1),
    "streamed cluster": (CASES["streamed in a cluster"], 13, 3080, 1),
    "peeled": (CASES["streamed, peeled"], 13, 3001, 1),
    "split rows": (CASES["split rows"], 13, 6152, 1),
    "streamed columns": (CASES["streamed"], 1032, 101, 0),
    "split columns": (CASES["split columns"], 40, 1201, 0),
    "persistent": (CASES["persistent"], 203, 136, 1),
}
each_reducing_tile = pytest.mark.parametrize("tile", REDUCING_TILES)


def special_rows(count, length):
    x = normal(count, length)
    x[0] = -INF
    x[1, :-3] = -INF  # a masked prefix, longer than any step
    x[2, 3:] = -INF
    x[3, [length // 2, -1]] = NAN
    x[4, 0] = NAN
    x[5] = 2.5
    x[6] = x[6].round().clamp(-1, 1)  # ties for both extremes
    x[7, length // 3] = INF
    x[8, [1, -2]] = torch.tensor([INF, -INF])
    x[9] = INF
    x[10] = torch.linspace(-200, 100, length)  # the maximum moves at every step
    return x


def reducing_case(tile, reducer, make_rows):
    model, count, length, axis = REDUCING_TILES[tile]

    def body(f, x):
        beside = column_sum(f, x) if tile == "persistent" else []
        return [*REDUCERS[reducer](f, wide(f, x), axis), *beside]

    return replace(model, body=body, data=lambda: [make_rows(count, length).movedim(1, axis).contiguous()])


@each_float
@pytest.mark.parametrize("reducer", REDUCERS)
@each_reducing_tile
def test_reducer_with_special_values(kernel_executor, tile, reducer, dtype):
    case = reducing_case(tile, reducer, special_rows)
    inputs = case.inputs(dtype, kernel_executor)
    executor = case.executor(inputs)
    case.check(inputs, executor)
    case.check([normal(*inputs[0].shape).to(inputs[0])], executor)


@pytest.mark.parametrize("tile", ["streamed", "streamed cluster", "split rows"])
def test_masked_weights_do_not_overflow_before_the_max_is_seen(kernel_executor, tile):
    def masked(count, length):
        x = normal(count, length)
        x[::2, :-3] = x[1::2, 3:] = torch.finfo(x.dtype).min
        return x

    case = reducing_case(tile, "weighted", masked)
    (found,) = case.check(case.inputs(torch.float32, kernel_executor))
    assert found.isfinite().all()


@each_reducing_tile
def test_variance_far_from_zero(kernel_executor, tile):
    offset = 1e4
    case = reducing_case(tile, "variance", lambda *shape: normal(*shape) + offset)
    inputs = case.inputs(torch.float32, kernel_executor)
    executor = case.executor(inputs)
    variance = executor.execute(inputs)[0].cpu().double()
    # A stable method loses digits in proportion to the offset, and sums of squares to its square.
    tolerance = offset * torch.finfo(torch.float32).eps
    torch.testing.assert_close(variance, executor.reference(inputs)[0].double(), rtol=tolerance, atol=0)


@each_float
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.body is tile_cases.softmax])
def test_softmax_with_special_values(kernel_executor, name, dtype):
    length = CASES[name].data()[0].shape[1]
    case = replace(CASES[name], data=lambda: [special_rows(11, length)])
    case.check(case.inputs(dtype, kernel_executor))


@pytest.mark.parametrize("combine", ["add", "mul", "min", "max", "logaddexp"])
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("scan")])
def test_scan_with_special_values(kernel_executor, name, combine):
    axis = 0 if "across" in name else 1
    rows = special_rows(11, CASES[name].data()[0].shape[axis])
    rows = (rows * 8).round() / 8  # so that sums are exact
    case = replace(
        CASES[name],
        body=lambda f, x: [f.scan(combine, exact_factors(f, x) if combine == "mul" else x, axis)],
        data=lambda: [rows.movedim(1, axis).contiguous()],
    )
    case.check(case.inputs(torch.float32, kernel_executor))


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90", "sm_100"])
def test_nvrtc_compiles_every_tile_and_type(target):
    def compiles(kernels):
        return all(kernel.compile().cubin for kernel in kernels)

    has_clusters = int(target.removeprefix("sm_")) >= 90
    for number, case in enumerate(CASES.values()):
        if "cluster" in case.kinds and not has_clusters:
            continue
        inputs = case.inputs([torch.bfloat16, torch.float16, torch.float32][number % 3], "meta")
        assert compiles(case.executor(inputs, target, dynamic=number % 2 == 0).plan(inputs).kernels)

    def every_type(f, *tensors):
        computed = [wide(f, x) if x.dtype in map(core_type, NARROW) else x for x in tensors]
        largest = [f.reduce("amax", x, [1], True) for x in computed]
        return [
            f.cast(f.map("min", pair), x.dtype) for *pair, x in zip(computed, largest, tensors, strict=True)
        ]

    inputs = [torch.empty(64, 2048, dtype=dtype, device="meta") for dtype in [torch.float32, *DTYPES]]
    assert compiles(Case((), every_type, shaped()).executor(inputs, target).plan(inputs).kernels)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(cuda, tool):
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if sanitizer is None:
        pytest.skip("compute-sanitizer is neither on the path nor under CUDA_HOME")
    watch = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=fw_"]
    watch += ["--report-api-errors", "no"]  # libraries probe the driver with calls that may fail
    # Without PyTorch's pool, each tensor is an allocation of its own, whose bounds the tool knows.
    variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(
        [*watch, sys.executable, tile_cases.__file__],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(CASES)} kinds of tile ran" in result.stdout
    assert "SUMMARY: 0 " in result.stdout


def test_an_unknown_kind_of_tile_is_refused():
    with pytest.raises(ValueError, match=r"one of pointwise, held, .* but got 'hold'"):
        Case(("hold",), column_sum, shaped()).executor([normal(3, 3)])
