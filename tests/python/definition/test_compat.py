"""The modules `nvfuser` and `nvfuser_direct`."""

import importlib.util
import subprocess
import sys
import weakref

import pytest
import torch

from definition_cases import assert_same, datatype, sample
from fusewright import DataType, _cli, compat
from fusewright.compat import _checks, _profiling
from fusewright.compat._modules import MODULES


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    monkeypatch.setattr(_checks, "is_strict", False)
    compat.install()
    yield
    for name in MODULES:
        del sys.modules[name]


@pytest.fixture(params=["nvfuser", "nvfuser_direct"])
def nv(request):
    return importlib.import_module(request.param)


def negation(nv, rank=2):
    with nv.FusionDefinition() as fd:
        fd.add_output(-fd.define_tensor([-1] * rank))
    return fd


def test_run_passes_arguments_and_status(cpu_executor, tmp_path):
    (tmp_path / "beside.py").write_text("from nvfuser_direct.pytorch_utils import *")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, beside, nvfuser\n"
        "with nvfuser.FusionDefinition() as fd:\n"
        "    fd.add_output(fd.ops.iota(3))\n"
        "print(__name__, sys.argv[1:], fd.execute([])[0].tolist())\n"
        "sys.exit(3)\n"
    )
    command = [sys.executable, "-m", "fusewright", "run", script, "--", "-h", "a"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "__main__ ['--', '-h', 'a'] [0, 1, 2]\n"), done.stderr
    assert _cli.main(["run", str(tmp_path / "absent.py")]) == _cli.main(["run"]) == 2


def test_run_uses_the_gpu_without_an_import_of_torch(cuda, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from nvfuser_direct import DataType, FusionDefinition\n"
        "with FusionDefinition() as fd:\n"
        "    fd.add_output(fd.ops.sum(fd.ops.iota(fd.define_scalar(DataType.Int)) * 1j))\n"
        "(total,) = fd.execute([100])\n"
        "print(total.device, total.item())\n"
    )
    command = [sys.executable, "-m", "fusewright", "run", "--strict", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "cuda:0 4950j\n"), done.stderr


def test_only_install_takes_the_names(monkeypatch):
    script = "import sys, fusewright.compat; assert not {'nvfuser', 'nvfuser_direct'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    compat.install()
    assert importlib.util.find_spec("nvfuser") is not None
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="before the import of nvfuser"):
        patch.setitem(sys.modules, "nvfuser", torch)
        compat.install()


def test_dialects_mix(executor, nv):
    a = sample(3, 4)
    with nv.FusionDefinition() as fd:
        x = fd.define_tensor(symbolic_sizes=[-1, -1], contiguous=[True, True], dtype=nv.DataType.Float)
        shape = fd.define_vector(2)
        total = fd.ops.sum(x, axes=[1])
        column = fd.ops.reshape(total, [3], [3, 1])
        cases = [
            (x.sum([0]).cast(DataType.Double), a.sum(0).double()),
            (fd.ops.max(x, axis=1) * fd.define_constant(val=2.0), a.amax(1) * 2),
            (fd.ops.var(x, axes=[0], correction=0), a.var(0, correction=0)),
            (
                fd.ops.broadcast_in_dim(total, output_shape=x.shape, broadcast_dims=[0]),
                a.sum(1, True).expand(3, 4),
            ),
            (fd.ops.squeeze(column, [3, 1], [1]), a.sum(1)),
            (fd.ops.squeeze(column, original_shape=[3, 1], dims=[1]), a.sum(1)),
            (fd.ops.squeeze(column, [1], True), a.sum(1)),
            (fd.ops.reshape(x, shape), a.reshape(2, 6)),
            (fd.ops.reshape(x, new_shape=fd.define_vector([x.shape().at(-1), -1])), a.reshape(4, 3)),
            (
                fd.ops.full(size=[fd.ops.at(fd.ops.tensor_sizes(x), 0)], arg=1, dtype=DataType.Float),
                torch.ones(3),
            ),
            (fd.ops.triu(input=x), a.triu()),
        ]
        for output, _ in cases:
            fd.add_output(output)
    assert shape.size == 2 and isinstance(x, nv.TensorView) and isinstance(shape[0], nv.Val)
    inputs = [a.to(executor), [2, 6]]
    for fusion in (fd, nv.FusionDefinition(fd.id())):
        for output, (_, expected) in zip(fusion.validate(inputs), cases, strict=True):
            assert_same(output, expected)


def test_validate_keeps_an_input_expanded(executor, nv):
    a = sample(1, 3).to(executor).expand(2, 3)
    with nv.FusionDefinition() as fd:
        fd.add_output(-fd.ops.squeeze(fd.define_tensor(sizes=a.shape, strides=a.stride()), [0], True))
    assert_same(*fd.validate([a]), -a[0].cpu())


def test_subclass_is_defined_at_its_first_call(executor, nv):
    class Negation(nv.FusionDefinition):
        fails = True

        def definition(self):
            self.add_output(-self.define_tensor([-1, -1]))
            assert not self.fails

    fd, inputs = Negation(), [sample(2, 3).to(executor)]
    with pytest.raises(AssertionError):
        fd.execute(inputs)
    fd.fails = False
    for _ in range(2):
        assert_same(*fd.execute(inputs), -sample(2, 3))
    Negation.schedule = lambda self: None
    with pytest.raises(NotImplementedError, match="schedule is out of scope"):
        Negation().execute(inputs)


def test_debugging(executor, nv):
    fd, a = negation(nv), sample(4, 3).to(executor).T[1:]
    assert not hasattr(fd, "fec")
    for method in (fd.last_cuda_code, fd.last_repro_script):
        with pytest.raises(RuntimeError, match="execute"):
            method()
    fd.execute([a], save_repro_inputs=True, capture_debug_output=True)
    assert "__global__" in fd.last_cuda_code()
    assert fd.last_cuda_code() == fd.cuda_code_for([a]) == fd.fec.get_cuda_kernel([a])
    assert fd.debug_output() == fd.last_scheduled_fusion_ir() == str(fd.plan([a]))
    assert "neg" in fd.fusion_ir()
    suffix = f"_id{fd.id()}" if nv.__name__ == "nvfuser" else ""
    assert repr(fd).startswith(f"def nvfuser_fusion{suffix}(")
    names = {}
    exec(fd.last_repro_script(), names)
    assert names["inputs"][0].stride() == a.stride()
    assert torch.equal(*names["fd"].execute(names["inputs"]), -names["inputs"][0])
    assert fd.last_repro_script().endswith("\nfd.execute(inputs)\n")  # Thunder cuts that line out by its text
    assert [(x.shape, x.stride(), x.device) for x in fd.fake_inputs] == [(a.shape, a.stride(), a.device)]
    fd.execute([sample(2, 2).to(executor)])
    fd.execute([a])
    assert fd.debug_output() is None and fd.last_scheduled_fusion_ir() == str(fd.plan([a]))
    alive = weakref.ref(a)
    del a
    assert alive() is None


def test_profiles_and_what_is_compiled(kernel_executor):
    nv = importlib.import_module("nvfuser")
    nv.FusionCache.reset()
    with nv.FusionDefinition() as fd:
        fd.add_output(-fd.ops.segment_set(-fd.define_tensor([-1])))
    a = sample(64).to(kernel_executor)
    with pytest.raises(ValueError, match="profile=True"):
        fd.profile()
    assert_same(*fd.execute([a], profile=True), a.cpu())
    assert fd.fec.is_compiled([a.clone()]) and not fd.fec.is_compiled([a[:5]])
    assert "segment_set asks for a boundary" in fd.last_scheduled_fusion_ir()
    with nv.PythonProfiler(auto_scheduled=True) as profiler:
        fd.execute([a])
        fd.execute([a], profile=True)
    assert (fd.profile().launches, profiler.profile.launches, profiler.profile.compiled) == (2, 4, 0)
    assert profiler.profile.segments == 4 and profiler.profile.host_time_ms > 0
    assert (
        (profiler.profile.kernel_time_ms > 0)
        == bool(profiler.profile.kernel_profiles)
        == (kernel_executor == "cuda")
    )
    assert profiler.profile.host_microseconds > 0 and fd.profile().kernels is None
    if kernel_executor == "cuda":
        assert [k.name.startswith("fw_") and k.microseconds > 0 for k in profiler.profile.kernels] == [
            True
        ] * 4


def test_what_only_nvfuser_defines(cpu_executor, nv):
    a, flags, whole = sample(2, 3), torch.tensor([True, False]), torch.tensor([-3, 4])
    with nv.FusionDefinition() as fd:
        x, y, z = (fd.define_tensor(t.shape, dtype=datatype(t.dtype)) for t in (a, flags, whole))
        pieces = [fd.ops.pad(x, [0, 0, 0, x.size(0)]), fd.ops.pad(-x, [0, 0, 2, 0])]
        cases = [
            (fd.ops.cat(pieces, 0, manual_padding=True), torch.cat([a, -a])),
            (fd.ops.sub(True, y), ~flags),
            (fd.ops.silu(z), torch.tensor([0, 3])),
            (fd.ops.max(fd.ops.sum(x), [1, 2]), a.sum()),
            (fd.ops.sum(x, [0], 1), a.sum(0, True)),
            (fd.ops.iota(fd.ops.gcd(x.size(0) * 2, fd.ops.logical_right_shift(12, 1))), torch.arange(2)),
            (fd.ops.var(x, [1], False), a.var(1, correction=0)),
        ]
        for output, _ in cases:
            fd.add_output(output if output else None)
    for output, (_, expected) in zip(fd.execute([a, flags, whole]), cases, strict=True):
        assert_same(output, expected)
    with pytest.raises(RuntimeError, match="input 0 must have shape"):
        fd.execute([a.T, flags, whole])
    with nv.FusionDefinition() as fd:
        fd.add_output(fd.ops.cat([fd.ops.pad(fd.define_tensor([-1]), [1, 0])], 0, True))
    with pytest.raises(RuntimeError, match="cat: tensor 0 must have shape"):
        fd.execute([a[0]])
    with nv.FusionDefinition() as fd:
        x = fd.define_tensor([2])
        fd.add_output(fd.ops.cat([fd.ops.pad(x, [2, 0]), fd.ops.pad(-x, [0, 2])], 0, True))
    with pytest.raises(RuntimeError, match="cat: the padding before tensor 0"):
        fd.execute([a[:, 0]])


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda fd, x: fd.ops.slice(x, [0], [4], [2]), "strides must be 1 each"),
        (lambda fd, x: fd.ops.var_mean(x.cast(DataType.Half), [0]), "cast to Float first"),
        (lambda fd, x: fd.ops.pad(x, [1, 1], 0), "category, floating"),
        (lambda fd, x: fd.define_tensor([2], [-1]), "strides must be 0 or more"),
        (lambda fd, x: fd.define_tensor([1, -1], [None, True], stride_order=[0, 1]), "None for each axis"),
        (lambda fd, x: fd.add_output(-fd.define_tensor([], is_cpu=True)), "more than CPU scalars"),
    ],
)
def test_strict_refuses_what_only_fusewright_runs(nv, define, message):
    fd = nv.FusionDefinition()
    x = fd.define_tensor([-1])
    define(fd, x)
    compat.install(strict=True)
    fd.add_output(x * fd.define_tensor([], is_cpu=True) * fd.define_tensor([1, -1], [None, True]))
    with pytest.raises(RuntimeError, match=message):
        define(fd, x)


def test_names_for_several_devices_import_and_refuse(nv):
    from nvfuser import DeviceMesh, ParallelType
    from nvfuser_direct.multidevice import Communicator

    for use in (DeviceMesh, lambda: ParallelType.mesh_x, Communicator, lambda: nv.schedule.anything()):
        with pytest.raises(NotImplementedError, match="is out of scope"):
            use()
    assert not hasattr(nv, "unheard_of")


def test_caches(nv):
    nv.FusionCache.reset()
    first, other, again = negation(nv), negation(nv, 1), negation(nv)
    assert [fd.id() for fd in (other, first, again)] == [1, 0, 0]
    assert first._complete() is again._complete() is not other._complete()
    assert nv.FusionCache.get().num_fusions() == 2
    cached = nv.LruFusionCache(max_fusions=1)(negation)
    kept = cached(nv)
    assert cached(nv) is kept
    cached(nv, 1)
    assert cached(nv) is not kept


def test_a_cache_compiles_a_definition_that_then_runs(cpu_executor, nv):
    cache, a, caches = nv.LRUCache(max_fusions=3), sample(2, 3), []
    for fd in (negation(nv), negation(nv)):
        fd.fec = cache.cache_compile(fd.fusion)
        caches.append(cache.cache_compile(fd.fusion))
        del fd._fusion
        assert_same(*fd.execute({"a": a}.values()), -a)
        assert_same(*fd.fec.execute([a]), -a)
    assert cache.num_fusions() == 1 and caches[0] is caches[1]
    assert fd.fusion == fd.fusion == caches[0].fusion() != negation(nv, 1).fusion
    with pytest.raises(RuntimeError, match="an equal fusion"):
        negation(nv, 1).fec = caches[0]


def test_handles_and_fusions_tell_what_they_are(nv):
    with nv.FusionDefinition() as fd:
        x, given, fixed = fd.define_tensor([-1]), fd.define_scalar(DataType.Double), fd.define_scalar(4.0)
        fd.add_output(y := x * given)
        fd.add_output(-y, alias_input=x)
    assert [(v.is_tensor(), v.is_symbolic()) for v in (x, given, fixed)] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    assert list(map(id, fd.fusion.inputs() + fd.fusion.outputs())) == list(map(id, (x, given, y)))


def test_a_later_call_raises_as_the_first(cpu_executor, nv):
    fd = negation(nv)
    fd.execute([sample(2, 3)])
    with pytest.raises(RuntimeError, match="input 0"):
        fd.execute([sample(2)])
    with pytest.raises(RuntimeError, match="unexpected keyword"):
        fd.execute([sample(2, 3)], unheard_of=False)


def test_what_thunder_sends(quick_executor, nv):
    scores, labels = sample(2, 1000, dtype=torch.bfloat16), torch.tensor([[999], [-7]])
    q, rows = sample(1, 2, 6, 8), sample(49, 3)
    with nv.FusionDefinition() as fd:
        x, picks, heads, y = (
            fd.define_tensor([-1] * t.ndim, dtype=datatype(t.dtype)) for t in (scores, labels, q, rows)
        )
        count = fd.define_scalar(DataType.Int)
        kept = fd.ops.where(picks >= 0, picks, fd.define_scalar(0, dtype=DataType.BFloat16))
        causal = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True, scale=0.25)
        cases = [
            (fd.ops.take_along_axis(x, kept, dim=1), scores.gather(1, labels.clamp(0))),
            (fd.ops.reshape(y, [fd.ops.mul(147, fd.ops.reciprocal(count)), count]), rows.view(3, 49)),
            (fd.ops.sdpfa_fwd(heads, heads, heads, None, None, 0.0, True, 0.25)[0], causal),
            (fd.ops.sdpfa_fwd(heads, heads, heads, 0.0, True, 0.25)[0], causal),
            (fd.ops.max(y, [0], False, DataType.Double), rows.amax(0).double()),
            (fd.ops.min(y, DataType.Double), rows.min().double()),
        ]
        for output, _ in cases:
            fd.add_output(output)
        fd.add_output(fd.ops.uniform(0.0, 1.0, [7], count, 3, DataType.Float))
        fd.add_output(fd.ops.uniform(0.0, 1.0, [7], rng_seed=count, rng_offset=3))
    *outputs, by_position, by_name = fd.execute(
        [*(t.to(quick_executor) for t in (scores, labels, q, rows)), 49]
    )
    torch.testing.assert_close(outputs, [expected for _, expected in cases], check_device=False)
    assert torch.equal(by_position, by_name)


def test_names_of_other_modules(nv):
    from nvfuser._C import DataType as OldDataType
    from nvfuser_direct import LoadStoreOpType, MemoryType
    from nvfuser_direct.benchmark_utils import FusionProfileTimer
    from nvfuser_direct.nvfuser_direct_version import Version
    from nvfuser_direct.pytorch_utils import DEVICE_PROPERTIES, retry_on_oom_or_skip_test

    assert OldDataType is DataType and nv.version() > Version("0.2.9")
    assert (
        DEVICE_PROPERTIES["gpu_peak_bandwidth_gbps"] > 10
        if torch.cuda.is_available()
        else not DEVICE_PROPERTIES
    )
    for name in (LoadStoreOpType, MemoryType):
        with pytest.raises(NotImplementedError, match="out of scope"):
            name()
    errors = [torch.OutOfMemoryError() for _ in range(3)]

    @retry_on_oom_or_skip_test
    def hungry():
        if errors:
            raise errors.pop()
        return "ran"

    with pytest.raises(pytest.skip.Exception):
        hungry()
    assert hungry() == "ran"
    timer, fd = FusionProfileTimer(), negation(nv)
    timer.set_fd(fd)
    fd.execute([sample(2, 3)], profile=True)
    fd.profile().kernels = [_profiling.KernelTime("fw_neg", 2e3)]
    assert [timer(), timer()] == [2e-3, 2e-3]


def test_an_id_follows_the_meaning_and_not_the_spelling(nv):
    def id_of(body, dtype=nv.DataType.Float, contiguity=False):
        with nv.FusionDefinition() as fd:
            fd.add_output(body(fd.ops, fd.define_tensor([-1, -1], contiguity, dtype)))
        assert nv.FusionDefinition(fd.id()).id() == fd.id()
        return fd.id()

    assert id_of(lambda ops, x: ops.sum(x, [1])) == id_of(lambda ops, x: ops.sum(x, [-1]), contiguity=True)
    different = [
        *(id_of(lambda ops, x: ops.set(x), dtype) for dtype in (nv.DataType.Int, nv.DataType.UInt64)),
        id_of(lambda ops, x: ops.topk(x, 2, largest=True)[0]),
        id_of(lambda ops, x: ops.topk(x, 2, largest=False)[0]),
        id_of(lambda ops, x: ops.argsort(x, 0)),
        id_of(lambda ops, x: ops.argsort(x, 1)),
        id_of(lambda ops, x: ops.argsort(x, 1, descending=True)),
    ]
    assert len(set(different)) == len(different)


def test_a_definition_that_grows_leaves_its_earlier_id_in_the_cache(nv):
    fd = negation(nv)
    earlier = fd.id()
    with fd:
        fd.add_output(fd.define_tensor([-1]))
    assert fd.id() != earlier == negation(nv).id()


def test_module_functions(nv):
    assert "0.2.9" < nv.version() < "0.10.0"
    assert nv.compute_tensor_descriptor([2, 3, 4, 5], [60, 1, 15, 3]) == ([True] * 4, [3, 0, 2, 1])
    assert nv.compute_tensor_descriptor([2, 3, 4], [8, 0, 1]) == ([False, None, True], [2, 1, 0])
    assert nv.compute_contiguity([2, 1, 4], [4, 4, 1]) == [True, None, True]
    assert nv.pytorch_utils.torch_dtype_to_nvfuser_dtype(torch.int64) is DataType.Int
    assert nv.pytorch_utils.python_scalar_to_nvfuser_dtype(True) is DataType.Bool


@pytest.mark.parametrize(
    ("define", "error", "message"),
    [
        (lambda fd, x: fd.ops.sum(x, None), TypeError, "is None"),
        (lambda fd, x: fd.ops.sum(x, axes=[]), RuntimeError, "is empty"),
        (lambda fd, x: fd.ops.sum(x, axes=[0], dims=[0]), TypeError, "both are given"),
        (lambda fd, x: fd.define_vector([-2]), ValueError, "-1 or more"),
        (lambda fd, x: fd.define_constant(None), TypeError, "value must be"),
        (lambda fd, x: fd.ops.scaled_mm(x, x), NotImplementedError, "out of scope"),
        (lambda fd, x: fd.sched.split, NotImplementedError, "out of scope"),
        (lambda fd, x: x.cast(DataType.Float4_e2m1fn), NotImplementedError, "out of scope"),
        (lambda fd, x: x.set_device_mesh(None), NotImplementedError, "out of scope"),
        (lambda fd, x: fd.manual_execute([]), NotImplementedError, "out of scope"),
        (lambda fd, x: x.unheard_of, AttributeError, "no attribute 'unheard_of'"),
        (lambda fd, x: x.shape()[1], RuntimeError, "one of a vector's 1 sizes"),
        (lambda fd, x: x.size(1), RuntimeError, "out of range"),
        (lambda fd, x: x & x, RuntimeError, "must be integers or bools"),
        (lambda fd, x: fd.define_tensor([-2]), RuntimeError, "each size must be"),
        (lambda fd, x: fd.add_output(x.size(0)), TypeError, "must be a tensor"),
        (lambda fd, x: fd.ops.grouped_mm(x, x, x), RuntimeError, "two matrices"),
        (lambda fd, x: setattr(fd, "fec", 1), TypeError, "must be a FusionExecutorCache"),
        (lambda fd, x: fd.ops.pad(x, [1, 1], fd.define_scalar(1)), RuntimeError, "category, floating"),
        (lambda fd, x: fd.ops.iota(3, x.size(0), None, DataType.Half), RuntimeError, "start must be of"),
        (lambda fd, x: fd.ops.cat([x, x], 0, True), RuntimeError, "results of pad"),
        (lambda fd, x: fd.ops.var(x), TypeError, "var: missing a required argument: 'dims'"),
    ],
)
def test_refusals(nv, define, error, message):
    with nv.FusionDefinition() as fd, pytest.raises(error, match=message):
        define(fd, fd.define_tensor([-1]))
