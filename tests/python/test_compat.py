"""The modules `nvfuser` and `nvfuser_direct`."""

import importlib.util
import subprocess
import sys
import weakref

import pytest
import torch

from definition_cases import assert_same, sample
from fusewright import DataType, _cli, compat
from fusewright.compat._modules import MODULES


@pytest.fixture(autouse=True)
def _installed():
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


def test_run_passes_arguments_and_status(evaluator, tmp_path):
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
    assert torch.equal(names["outputs"][0], -names["inputs"][0])
    alive = weakref.ref(a)
    del a
    assert alive() is None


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
        (lambda fd, x: x.cast(DataType.ComplexFloat), NotImplementedError, "not implemented"),
        (lambda fd, x: fd.define_scalar(1j), NotImplementedError, "complex"),
        (lambda fd, x: fd.from_pytorch(torch.tensor(1j)), NotImplementedError, "Complex"),
    ],
)
def test_refusals(nv, define, error, message):
    with nv.FusionDefinition() as fd, pytest.raises(error, match=message):
        define(fd, fd.define_tensor([-1]))
