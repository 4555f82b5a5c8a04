"""`plan.export`: the files build with nvcc alone, and give the bits that Fusewright gives."""

import itertools
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright import _core

needs_nvcc = pytest.mark.skipif(
    not (shutil.which("nvcc") and shutil.which("make")), reason="needs nvcc and make"
)


@fw.fuse
def mixed(x, table, rows, seen, scale):
    """Has a number, a gather, temporaries, a write in place, and results of two types."""
    y = fw.softmax(x * scale + table[rows], axis=-1)
    seen += y.sum(axis=0)
    return y - y.mean(axis=0), x[1:, ::2], fw.astype(y, fw.bfloat16)


@fw.fuse
def optimizer_step(parameters, gradients, rate):
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter -= rate * gradient


@fw.fuse
def long_rows(x):
    return fw.softmax(x)


def mixed_inputs(rows=4096):
    normal = np.random.default_rng(0).standard_normal
    x, table = normal((rows, 512), np.float32), normal((9, 512), np.float32)
    return [x, table, np.arange(rows) % 9, np.ones(512, np.float32), 0.5]


def build(folder):
    done = subprocess.run(["make", "-j4", "-C", folder], capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr


@needs_nvcc
def test_files_build_with_nvcc_alone(tmp_path):
    plan = fw.fuse(lambda x, rows, scale: fw.softmax(x[rows] * scale)).plan(
        np.empty((9, 512), np.float16), np.arange(64), 0.5
    )
    paths = plan.export(tmp_path / "new" / "folder", name="attend")
    assert sorted(paths) == sorted(paths[0].parent.iterdir())
    included = {name for path in paths for name in re.findall(r'#include "(.*)"', path.read_text())}
    assert included == {"attend.h"}
    build(paths[0].parent)
    assert (paths[0].parent / "example").exists()


@needs_nvcc
def test_every_helper_suits_nvcc(tmp_path):
    """Unlike NVRTC, nvcc also reads a file as the host's code."""
    folder = Path(__file__).parents[3] / "codegen"
    names = re.findall(r"device/\w+\.cuh", (folder / "meson.build").read_text())
    helpers = "".join((folder / name).read_text() for name in names)
    (tmp_path / "all.cu").write_text(f"namespace exported {{\n{helpers}}}\n")
    done = subprocess.run(
        ["nvcc", "-std=c++20", "-arch=sm_90", "-c", "all.cu"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and len(names) > 5, done.stderr


def test_header_describes_the_call(tmp_path):
    mixed.plan(*mixed_inputs()).export(tmp_path)
    header = " ".join((tmp_path / "fusion.h").read_text().split())
    assert (
        "cudaError_t fusion( const float* x, const float* table, const int64_t* rows, float* seen, "
        "double scale, float* output0, float* output1, __nv_bfloat16* output2, void* workspace,"
    ) in header

    assert "seen float32[512], strides [1], aligned to 16; is overwritten" in header
    fw.fuse(lambda x: (x[1:, ::2], -x)).plan(np.empty((3, 8), np.int8)).export(tmp_path)
    header = (tmp_path / "fusion.h").read_text()
    assert "is a view at x + 8: int8[2, 4], strides [8, 2]" in header and "int8_t* output0" not in header


def test_parameters_get_only_names_that_c_allows(tmp_path):
    fused = fw.fuse(lambda int, read, größe, NULL, d: (int + read + größe + NULL + d["a); b"]) * len(int))
    for size in (4, 5):  # the second plan has the size as a parameter of its kernel
        fused.plan(*[np.ones(size) for _ in range(4)], {"a); b": 0.5}).export(tmp_path)
    header = " ".join((tmp_path / "fusion.h").read_text().split())
    names = re.findall(r"(\w+),", header.partition("cudaError_t fusion(")[2])
    assert names == ["input0", "input1", "gr_e", "input3", "d_a_b", "output0", "workspace"]
    assert "5ULL" in (tmp_path / "fusion.cu").read_text()
    with pytest.raises(ValueError, match="constant array cannot be exported"):
        fw.fuse(lambda x: x * np.array(range(20))).plan(np.ones(20)).export(tmp_path)


def test_temporaries_share_the_workspace_only_once_they_are_dead():
    def alternating(x):
        for k in range(6):
            x = fw.softmax(x, axis=k % 2)
        return x

    x = np.empty((4096, 4096), np.float32)
    outline = _core.outline(fw.fuse(alternating).plan(x))
    used = [
        {each.buffer for launch in step.launches for each in launch.arguments if each.kind == "pointer"}
        for step in outline.steps
    ]
    for number in range(len(used)):
        alive = [outline.buffers[k] for k in set().union(*used[: number + 1]) & set().union(*used[number:])]
        ranges = sorted(
            (each.workspace_offset, each.workspace_offset + np.prod(each.sizes) * each.width)
            for each in alive
            if each.workspace_offset is not None
        )
        assert ranges and ranges[-1][1] <= outline.workspace_bytes
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(ranges))
    assert 0 < outline.workspace_bytes < 3 * x.nbytes


def test_export_replaces_only_its_own_files(tmp_path):
    plan = long_rows.plan(np.empty((4, 64), np.float32))
    assert plan.export(tmp_path) == plan.export(str(tmp_path))
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(FileExistsError, match="Makefile exists"):
        plan.export(tmp_path)
    assert (tmp_path / "Makefile").read_text() == "mine"
    for name in ("two words", "../up", "int", "example", 3):
        with pytest.raises(ValueError, match="name of a C\\+\\+ function"):
            plan.export(tmp_path / "other", name=name)
    assert not (tmp_path / "other").exists()


def test_a_plan_that_calls_pytorch_is_refused(tmp_path):
    torch = pytest.importorskip("torch")
    with fw.FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        fd.add_output(fd.ops.matmul(x, x))
    with pytest.raises(ValueError, match=r"step 0 calls .*matmul"):
        fd.plan([torch.ones(4, 4)]).export(tmp_path)


def optimizer_inputs():
    return [[np.full(100 + k, float(side), np.float32) for k in range(5)] for side in (1, 2)] + [0.25]


@needs_nvcc
@pytest.mark.parametrize(
    ("function", "make_inputs"),
    [
        (mixed, mixed_inputs),
        (optimizer_step, optimizer_inputs),  # one table of arguments
        (long_rows, lambda: [np.random.default_rng(0).standard_normal((8, 1 << 18), np.float32)]),  # clusters
    ],
    ids=["mixed", "optimizer_step", "long_rows"],
)
def test_exported_program_gives_the_same_bits_on_the_gpu(function, make_inputs, cuda, tmp_path):
    torch, pytree = pytest.importorskip("torch"), pytest.importorskip("torch.utils._pytree")
    inputs = make_inputs()
    on_gpu = pytree.tree_map_only(np.ndarray, lambda x: torch.from_numpy(x).cuda(), inputs)
    # Tiles, and so the order of sums, follow the GPU's bandwidth too.
    target = "h200" if "H200" in torch.cuda.get_device_name() else f"sm_{_core.gpu_info(0)[1]}"
    function.plan(*on_gpu, target=target).export(tmp_path)
    for k, value in enumerate(pytree.tree_leaves(inputs)):
        np.asarray(value).tofile(tmp_path / f"input{k}.bin")
    build(tmp_path)
    subprocess.run([tmp_path / "example", tmp_path], check=True)
    expected = {f"output{k}": result for k, result in enumerate(pytree.tree_leaves(function(*on_gpu)))}
    expected |= {f"input{k}_after": value for k, value in enumerate(pytree.tree_leaves(on_gpu))}
    written = [*tmp_path.glob("output*.bin"), *tmp_path.glob("*_after.bin")]
    assert len(written) == {mixed: 3, optimizer_step: 5, long_rows: 1}[function]
    for path in written:
        assert path.read_bytes() == expected[path.stem].view(torch.uint8).cpu().numpy().tobytes(), path.name
