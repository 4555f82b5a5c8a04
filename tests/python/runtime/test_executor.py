"""Plans, forms, opaque calls, threads and dumping."""

import ast
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import fusewright
from fusewright import _core
from fusewright._core import DType
from runtime_support import adder, make


def counted(action):
    """Returns how many kernels the action built or read from disk, and how many it launched."""
    before = fusewright.stats()
    action()
    change = {name: fusewright.stats()[name] - before[name] for name in ("compiled", "disk_hits", "launches")}
    return change["compiled"] + change["disk_hits"], change["launches"]


def test_the_extension_has_every_name_of_its_stub():
    """Some names are used only on a GPU, so no other test here would miss them."""
    stub = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
    names = [node.name for node in stub.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    assert [name for name in names if not name.startswith("_") and not hasattr(_core, name)] == []


def around_a_call(callee):
    """Gives -callee(2 x) and the callee's second result. The callee also gets x's length and an object."""

    def body(f, x, extra):
        sizes = f.sizes(x)
        call = f.opaque(0, "library", [f.map("mul", [x, 2.0]), extra], [sizes[0], 0.5])
        result = f.opaque_result(call, 0, DType.float32, sizes, [sizes[1], 1])
        return [f.map("neg", [result]), f.opaque_result(call, 1, DType.object, [], [])]

    return make(body, 2, DType.object, callees=[callee])


def test_a_callee_gets_numbers_and_objects_and_may_return_any_layout(executor):
    x = torch.arange(6.0, device=executor).reshape(2, 3)
    extra = ["passes", "through"]
    layouts = [lambda t: t, lambda t: t.T.contiguous().T, lambda t: torch.cat([t[:1], t])[1:]]
    for lay_out in layouts:
        run = around_a_call(lambda numbers, t, o, lay_out=lay_out: (lay_out(t + 1), (numbers, o)))
        negated, (numbers, passed) = run.execute([x, extra])
        assert torch.equal(negated, -(2 * x + 1)) and numbers == (2, 0.5) and passed is extra


@pytest.mark.parametrize(
    ("callee", "error", "message"),
    [
        (lambda n, t, o: 1 / 0, ZeroDivisionError, "division"),
        (lambda n, t, o: t, TypeError, "library must return a list or a tuple"),
        (lambda n, t, o: [t], ValueError, "library must return at least 2 results, but returned 1"),
        (lambda n, t, o: [t[:1], o], ValueError, r"result 0 of library must have shape \[2, 3\]"),
        (lambda n, t, o: [t.int(), o], TypeError, "result 0 of library must have dtype float32"),
        (lambda n, t, o: [None, o], TypeError, "result 0 of library must be an array of PyTorch"),
    ],
)
def test_a_callee_that_fails_or_breaks_its_word_is_an_error(cpu_executor, callee, error, message):
    with pytest.raises(error, match=message):
        around_a_call(callee).execute([torch.ones(2, 3), None])


def test_a_boxed_call_frees_an_input_at_its_last_use(kernel_executor):
    inputs = [torch.ones(2, 3, device=kernel_executor), None]
    first = weakref.ref(inputs[0])
    _, was_freed = around_a_call(lambda n, t, o: (t, first() is None)).execute_boxed(inputs)
    assert was_freed and inputs == []


def test_an_executor_that_its_callee_refers_to_is_collected():
    class Owner:
        def callee(self):
            pass

    owner = Owner()
    owner.executor = around_a_call(owner.callee)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_the_reference_is_wide_and_leaves_the_inputs_alone(executor):
    def body(f, x):
        f.store_into(x, f.map("neg", [x]))
        return [f.map("sub", [f.map("add", [x, 2.0**30]), 2.0**30])]

    x = torch.ones(8, device=executor)[::2]
    (wide,) = make(body, 1).reference([x])
    assert wide.device.type == "cpu" and wide.tolist() == x.tolist() == [1] * 4


def test_overlap_with_a_written_input_is_part_of_the_signature(executor):
    run = make(lambda f, x, y: f.store_into(x, f.map("add", [x, y])) or [], 1, 1)
    memory = torch.arange(2052.0, device=executor)
    run.execute([memory[4:], torch.zeros(2048, device=executor)])
    expected = memory[4:] + memory[:-4]
    run.execute([memory[4:], memory[:-4]])
    assert torch.equal(memory[4:], expected)


def test_alignment_is_part_of_the_signature(executor):
    add = adder()
    memory = torch.arange(72.0, device=executor)
    for start in (0, 1):
        x = memory[start : start + 64]
        assert torch.equal(add.execute([x, x])[0], x + x)


def test_the_variable_is_read_at_each_call(monkeypatch):
    add = adder()
    x = np.ones(64, np.float32)
    for value, launches in [("1", 1), ("0", 0), ("1", 1), ("", 0)]:
        monkeypatch.setenv("FUSEWRIGHT_SIMULATE", value)
        assert counted(lambda: add.execute([x, x]))[1] == launches


def test_kernels_start_literal_and_turn_general_once(kernel_executor):
    def scaled_sum(**options):
        return make(lambda f, x, y: [f.map("fma", [x, 0.8125, y])], 2, 2, **options)

    def kernels_built(run, columns):
        x = torch.ones(64, 2 * columns, device=kernel_executor)[:, :columns]
        return counted(lambda: run.execute([x, x]))[0]

    run = scaled_sum()
    assert [kernels_built(run, columns) for columns in (1000, 1000, 1008, 1016, 1000)] == [1, 0, 1, 0, 0]
    assert kernels_built(scaled_sum(dynamic=True), 1016) == 0
    assert kernels_built(scaled_sum(), 1016) == 1


def test_threads_share_an_executor_and_one_compile(executor):
    run = make(lambda f, x: [f.map("mul", [x, 0.4375])], 1)

    def work(value):
        x = torch.full((256,), 16.0 * value, device=executor)
        return {run.execute([x])[0].sum().item() for _ in range(20)}

    results = []
    with ThreadPoolExecutor(8) as pool:
        built, _ = counted(lambda: results.extend(pool.map(work, range(8))))
    assert results == [{256 * 7 * value} for value in range(8)] and built <= 1


def test_planning_needs_no_memory_and_no_gpu():
    add = adder()

    def source(x):
        (kernel,) = add.plan([x, x], target="sm_90").kernels
        return kernel.source

    count = 1 << 24  # enough for vectors to pay, so that alignment shows
    with FakeTensorMode():
        fake = torch.empty(count + 1, device="cuda")
    aligned = source(np.empty(count, np.float32))
    assert source(torch.empty(count, device="meta")) == aligned
    assert source(fake.as_strided([count], [1])) == aligned
    assert source(fake.as_strided([count], [1], 1)) == source(torch.empty(count + 1)[1:]) != aligned


def test_a_planned_kernel_compiles():
    x = torch.empty(4096, device="meta")
    plan = adder().plan([x, x])
    (kernel,) = plan.kernels
    assert kernel.name in kernel.source and kernel.tile in str(plan)
    binary = kernel.compile("sm_90")
    assert binary.registers > 0 and binary.spills == 0
    assert kernel.name in binary.ptx and binary.cubin.startswith(b"\x7fELF")
    with pytest.raises(ValueError, match="sm_90"):
        adder().plan([x, x], target="hopper")


def suffixes(folder):
    return sorted(path.suffix for path in folder.iterdir())


def test_dumping_writes_every_stage_even_on_cache_hits(kernel_executor, monkeypatch, tmp_path):
    add = adder()
    x = torch.ones(64, device=kernel_executor)
    for action in (add.execute, add.execute, add.plan):
        folder = tmp_path / str(len(suffixes(tmp_path))) / "made"
        monkeypatch.setenv("FUSEWRIGHT_DUMP", str(folder))
        action([x, x])
        assert suffixes(folder) == [".cu", ".cubin", ".ir", ".plan", ".ptx"]
    assert next(folder.glob("*.cu")).read_text() == add.plan([x, x]).kernels[0].source


def test_the_cpu_executor_dumps_its_graph(cpu_executor, monkeypatch, tmp_path):
    x = torch.ones(4)
    monkeypatch.setenv("FUSEWRIGHT_DUMP", str(tmp_path))
    adder().execute([x, x])
    (dumped,) = tmp_path.iterdir()
    assert dumped.suffix == ".ir" and "add" in dumped.read_text()
    monkeypatch.setenv("FUSEWRIGHT_DUMP", str(dumped))
    with pytest.raises(RuntimeError, match="FUSEWRIGHT_DUMP should name a folder"):
        adder().execute([x, x])
