"""What goes into an executor and what comes out."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from fusewright._core import DType, Executor, Fusion
from runtime_support import adder, incrementer, make, run_script

DTYPES = [name for name in DType.__members__ if name != "object"]
pytestmark = pytest.mark.usefixtures("cpu_executor")


def copy_and_view(name):
    return make(lambda f, x: [f.store(x), f.slice(x, 0, 1, None, 2)], (getattr(DType, name), 1))


@pytest.mark.parametrize("name", DTYPES)
def test_numpy_arrays_of_every_dtype_go_in_without_a_copy(name):
    x = np.array([0, 1, 1, 0, 1]).astype(getattr(ml_dtypes, name, name))
    copy, view = copy_and_view(name).execute([x])
    assert type(copy) is np.ndarray and copy.dtype == view.dtype == x.dtype
    assert copy.tobytes() == x.tobytes() and not np.shares_memory(copy, x)
    assert view.tobytes() == x[1::2].tobytes() and np.shares_memory(view, x)


@pytest.mark.parametrize("name", DTYPES)
def test_tensors_of_every_dtype_go_in_without_a_copy(name):
    x = torch.tensor([1, 0, 1, 1, 0, 1]).to(getattr(torch, name))[1:]
    copy, view = copy_and_view(name).execute([x])
    assert type(copy) is torch.Tensor and copy.dtype == view.dtype == x.dtype
    assert copy.tolist() == x.tolist() and copy.data_ptr() != x.data_ptr()
    assert view.tolist() == x[1::2].tolist() and view.data_ptr() == x[1:].data_ptr()


@pytest.mark.parametrize("backend", ["cpu_executor", "simulator"])
def test_numpy_arrays_may_be_read_only_reversed_broadcast_or_empty(backend, request):
    request.getfixturevalue(backend)
    add = adder(2)
    x = np.arange(24, dtype=np.float32).reshape(4, 6)[::-1, ::-2]
    y = np.broadcast_to(np.float32([10, 20, 30]), (4, 3))
    np.testing.assert_array_equal(add.execute([x, y])[0], x + y)
    assert add.execute([x[:0], y[:0]])[0].shape == (0, 3)


@pytest.mark.parametrize("backend", ["cpu_executor", "simulator"])
@pytest.mark.parametrize("start", [1, 2, 7])
def test_host_arrays_may_start_at_any_byte(start, backend, request):
    request.getfixturevalue(backend)
    x = np.frombuffer(bytearray(1 << 20), np.float32, count=1 << 17, offset=start)
    x[:] = np.arange(len(x))
    np.testing.assert_array_equal(adder().execute([x, x[::-1]])[0], len(x) - 1)
    copy, view = copy_and_view("float32").execute([x])
    assert copy.tobytes() == x.tobytes() and view.tobytes() == x[1::2].tobytes() and np.shares_memory(view, x)


@pytest.mark.parametrize("backend", ["cpu_executor", "simulator"])
def test_interleaved_arrays_at_an_odd_byte_are_both_written(backend, request):
    def update(f, even, odd):
        f.store_into(even, f.map("add", [even, 1.0]))
        f.store_into(odd, f.map("add", [odd, 2.0]))
        return []

    request.getfixturevalue(backend)
    memory = bytearray(35)
    x = np.frombuffer(memory, np.float32, count=8, offset=1)
    make(update, 1, 1).execute([x[::2], x[1::2]])
    assert memory == bytes(1) + np.float32([1, 2] * 4).tobytes() + bytes(2)


def test_a_view_keeps_its_base_alive_and_read_only():
    x = np.arange(5, dtype=np.float32)
    x.flags.writeable = False
    base = weakref.ref(x)
    _, view = copy_and_view("float32").execute([x])
    del x
    gc.collect()
    assert base() is not None and not view.flags.writeable


def test_tensors_may_need_gradients_be_subclasses_or_be_lazy(executor):
    class Subclass(torch.Tensor):
        pass

    add = adder()
    x = torch.arange(8.0, device=executor)
    for y in [
        x.clone().requires_grad_(),
        torch.nn.Parameter(x),
        x.as_subclass(Subclass),
        torch._neg_view(x),
        torch._efficientzerotensor(8, device=executor),
    ]:
        (total,) = add.execute([x, y])
        assert total.device == x.device and total.tolist() == (x + y).tolist()


def test_a_write_in_place_bumps_the_version(executor):
    x = torch.zeros(8, device=executor)
    version = x._version
    assert incrementer().execute([x]) == []
    assert x.tolist() == [1] * 8 and x._version == version + 1


@pytest.mark.parametrize("x", [np.broadcast_to(np.float32(0), (1,)), torch._neg_view(torch.zeros(1))])
def test_what_cannot_be_written_is_refused(x):
    with pytest.raises(ValueError, match="input 0 is overwritten, so it must be writable"):
        incrementer().execute([x])


def freed():
    x = torch.zeros(4)
    x.untyped_storage().resize_(0)
    return x


def fake():
    with FakeTensorMode():
        return torch.zeros(4)


@pytest.mark.parametrize(
    ("make_bad", "error", "message"),
    [
        (lambda: 3.0, TypeError, "an array of PyTorch, CuPy, JAX or NumPy, but is of type float"),
        (lambda: torch.zeros(4).double(), TypeError, "dtype float32, but has float64"),
        (lambda: torch.zeros(4).cfloat(), TypeError, "but has complex64"),
        (lambda: torch.zeros(4, 1), ValueError, "rank 1, but has rank 2"),
        (lambda: torch.zeros(4, device="meta"), ValueError, "but is on meta"),
        (lambda: torch.zeros(4).to_sparse(), TypeError, "a dense tensor"),
        (freed, ValueError, "memory of its own"),
        (fake, TypeError, "this FakeTensor has none"),
        (lambda: np.zeros(4, np.float32), TypeError, "a PyTorch tensor, as input 0 is, but is a NumPy array"),
        (lambda: np.zeros(4, np.dtype("f4").newbyteorder()), ValueError, "byte order"),
        (lambda: np.zeros(4, "f4,u1")["f0"], ValueError, r"strides of \(5,\) bytes"),
        (lambda: np.ma.zeros(4, np.float32), TypeError, "masked"),
    ],
)
def test_a_bad_input_is_named_and_loses_nothing(make_bad, error, message):
    add = adder()
    x = torch.ones(4)
    inputs = [x, make_bad()]
    with pytest.raises(error, match=f"input 1 .*{message}"):
        add.execute_boxed(inputs)
    assert len(inputs) == 2
    assert add.execute([x, x])[0].tolist() == [2] * 4


def test_bad_arguments_are_refused():
    add = adder()
    x = torch.ones(4)
    with pytest.raises(ValueError, match="takes 2 inputs, but got 1"):
        add.execute([x])
    with pytest.raises(TypeError, match="inputs must be a list or a tuple"):
        add.execute(x)
    with pytest.raises(TypeError, match="one list of inputs, but got 2"):
        add.execute(x, x)
    with pytest.raises(TypeError, match="keyword argument 'devise'"):
        add.execute([x, x], devise="cpu")
    with pytest.raises(ValueError, match="device is 0, but input 0 is on cpu"):
        add.execute([x, x], device=0)
    with pytest.raises(ValueError, match=r"device must be .* but is 'gpu'"):
        add.execute([x, x], device="gpu")
    with pytest.raises(TypeError, match="never initialized"):
        Executor.__new__(Executor).execute([])
    assert add.execute(inputs=(x, x), device=x.device, _enable_options=[])[0].tolist() == [2] * 4


def filler():
    return make(
        lambda f, a, b, fill: [f.full([a, b], fill, DType.float32)], DType.int64, DType.int32, DType.float32
    )


def test_numbers_set_shapes_and_lists_flatten(executor):
    fill = filler()
    for sizes, value in [((2, 3), 1.5), ([np.int64(3), True], np.float32(2)), ((2, 3), -1)]:
        (full,) = fill.execute([sizes, value], device=executor)
        assert full.device.type == executor and full.tolist() == [[value] * sizes[1]] * sizes[0]


@pytest.mark.parametrize(
    ("numbers", "error", "message"),
    [
        ([2.0, 2, 0], TypeError, "input 0 must be an integer, but is of type float"),
        ([2**63, 2, 0], ValueError, "input 0 must fit int64"),
        ([2, 2**31, 0], ValueError, "input 1 must fit int32, but is 2147483648"),
        ([2, 2, 10**400], ValueError, "input 2 must fit float32"),
        ([2, 2, "1"], TypeError, "input 2 must be a real number, but is of type str"),
        ([2, 2, torch.tensor(1.0)], TypeError, "input 2 must be a real number, but is of type torch.Tensor"),
    ],
)
def test_bad_numbers_are_named(numbers, error, message):
    with pytest.raises(error, match=message):
        filler().execute(numbers)


def test_a_host_scalar_goes_with_tensors_on_any_device(executor):
    fusion = Fusion()
    x, scale = fusion.tensor_input(DType.float32, [-1]), fusion.host_tensor_input(DType.float32)
    fusion.output(fusion.map("mul", [x, scale]))
    multiply = Executor(fusion)
    for factor in [torch.tensor(2.0), np.float32(3)]:
        assert multiply.execute([torch.ones(4, device=executor), factor])[0].tolist() == [float(factor)] * 4


def test_numpy_alone_never_imports_torch():
    run_script("""
        import sys, numpy as np
        from runtime_support import DType, adder, make
        assert adder().execute([np.ones(2, "f4")] * 2)[0].tolist() == [2, 2]
        count = make(lambda f, n: [f.iota(n)], DType.int64)
        assert type(count.execute([3])[0]) is np.ndarray
        try:
            count.execute([3], device="cuda")
        except RuntimeError as error:
            assert "import torch" in str(error)
        else:
            raise AssertionError
        assert "torch" not in sys.modules
    """)


def test_plain_tensors_skip_python(monkeypatch):
    from fusewright._arrays.torch import LIBRARY

    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch has no C exchange API")
    for method in ("read", "allocate", "view"):
        monkeypatch.setattr(LIBRARY, method, None)
    assert copy_and_view("float32").execute([torch.arange(3.0)])[1].tolist() == [1]


def test_a_torch_without_the_exchange_api_takes_the_slower_way():
    run_script("""
        import torch
        from runtime_support import make
        torch.Tensor.__dlpack_c_exchange_api__ = 12345
        run = make(lambda f, x: [f.map("neg", [x]), f.slice(x, 0, 1, None)], 1)
        for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
            negated, tail = run.execute([torch.arange(4.0, device=device)[1:]])
            assert negated.tolist() == [-1, -2, -3] and tail.tolist() == [2, 3]
    """)
