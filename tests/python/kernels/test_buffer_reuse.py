"""A kernel's output takes over the memory of an input that dies there, and only where no one could tell."""

import re
import weakref

import numpy as np
import pytest
import torch

from fusewright import _core
from fusewright._core import DType
from tile_cases import CASES, Case, layer_norm, normal, shaped, softmax


def donating(case, inputs):
    return case.executor(inputs, donated=range(len(inputs)), min_donated_bytes=0)


def taken_over(case, device):
    """Checks the values, and gives the positions of the outputs that lie where an input lay."""
    inputs = case.inputs(torch.float32, device)
    executor = donating(case, inputs)
    expected = executor.execute(inputs)
    assert all(map(torch.equal, inputs, case.inputs(torch.float32, device)))
    addresses = [x.data_ptr() for x in inputs]
    outputs = executor.execute_boxed(inputs)
    torch.testing.assert_close(outputs, expected, rtol=0, atol=0)
    return [k for k, y in enumerate(outputs) if y.data_ptr() in addresses]


@pytest.fixture
def device(kernel_executor):
    if kernel_executor == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs sm_90, since kernels for older GPUs overwrite no input")
    return kernel_executor


@pytest.mark.parametrize(
    "name",
    [
        "pointwise",
        "pointwise, peeled",
        "transposed",
        "held in a block",
        "held in a cluster",
        "held, peeled",
        "streamed",
        "streamed in a cluster",
        "streamed, peeled",
        "persistent",
        "scan along memory, streamed",
        "scan across memory",
        "shared launch",
    ],
)
def test_output_takes_over_a_donated_input(device, name):
    assert taken_over(CASES[name], device) == [0]


def doubled(f, x):
    return f.map("mul", [x, 2.0])


def early_store(f, x):
    """The first loop can store one result, and the second loop reads the input again for the other."""
    return [doubled(f, x), *softmax(f, x)]


UNSAFE = {
    "staged": CASES["staged odd rows"],
    "patched": Case(
        ("streamed", "patched"), lambda f, x: [f.scan("add", x, 1)], shaped((2560, 2)), target="sm_90"
    ),
    "flipped": Case((), lambda f, x: [doubled(f, f.flip(x, [0]))], shaped((520,))),
    "also read elsewhere": Case((), lambda f, x: [f.map("add", [x, f.permute(x, [1, 0])])], shaped((40, 40))),
    "also broadcast": Case((), lambda f, x: [f.map("add", [x, f.slice(x, 0, 0, 1, 1)])], shaped((9, 72))),
    "a part": Case((), lambda f, x: [doubled(f, f.slice(x, 0, 0, 8, 1))], shaped((9, 72))),
}


@pytest.mark.parametrize("case", UNSAFE.values(), ids=UNSAFE)
def test_input_that_other_threads_read_is_left_alone(device, case):
    assert taken_over(case, device) == []


def test_input_that_a_later_loop_reads_goes_to_the_later_store(device):
    assert taken_over(Case(("streamed",), early_store, shaped((5, 3000))), device) == [1]


def test_each_input_goes_to_one_output(device):
    body = lambda f, x, y: [f.map(name, [x, y]) for name in ("add", "mul", "sub")]  # noqa: E731
    assert len(taken_over(Case((), body, shaped((520,), (520,))), device)) == 2


def test_kernel_with_restricted_pointers_overwrites_nothing(simulator):
    assert taken_over(Case((), softmax, shaped((37, 72)), target="sm_80"), simulator) == []


def test_kernel_that_may_overwrite_makes_no_incoherent_load():
    case = Case((), layer_norm, shaped((13, 1000)), target="sm_90")
    inputs = case.inputs(torch.float32, "cpu")
    (kernel,) = case.executor(inputs).plan(inputs).kernels
    ptx = _core.compile_cuda(kernel.source, "sm_90").ptx
    assert "ld.global" in ptx
    assert not re.search(r"ld\.global\S*\.nc", ptx)


def doubling(**options):
    f = _core.Fusion()
    f.output(doubled(f, f.tensor_input(DType.float32, [-1])))
    return _core.Executor(f, min_donated_bytes=0, **options)


# Each gives an input, and what is left to read its memory.
HOLDERS = {
    "tensor": lambda x: (x, lambda: x),
    "view": lambda x: (x, x[:].clone),
    "alias": lambda x: (x, x.detach().clone),
    "storage": lambda x: (x, lambda s=x.untyped_storage(), like=x.new_empty(0): like.set_(s)),  # noqa: B008
    "capsule": lambda x: (x, lambda c=x.__dlpack__(): torch.from_dlpack(c)),  # noqa: B008
    "borrowed": lambda x: (torch.from_dlpack(x), lambda: x),
    "lazy clone": lambda x: (x._lazy_clone(), lambda: x),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_donated_input_that_is_still_held_keeps_its_values(device, holder):
    *inputs, read = holder(torch.ones(520, device=device))
    assert doubling(donated=[0]).execute_boxed(inputs)[0].eq(2).all()
    assert read().eq(1).all()


def test_part_of_a_storage_is_not_taken_over(device):
    (y,) = doubling(donated=[0]).execute_boxed([torch.ones(1040, device=device)[520:].detach()])
    assert (y.storage_offset(), y.untyped_storage().nbytes()) == (0, y.nbytes)


def test_output_inherits_nothing_but_memory(device):
    inputs = [torch.ones(520, device=device, requires_grad=True)]
    address, old = inputs[0].data_ptr(), weakref.ref(inputs[0])
    (y,) = doubling(donated=[0]).execute_boxed(inputs)
    assert (y.data_ptr(), y.requires_grad, y._is_view(), old()) == (address, False, False, None)


def test_input_that_is_not_donated_is_left_alone(device):
    inputs = [torch.ones(520, device=device)]
    address = inputs[0].data_ptr()
    assert doubling().execute_boxed(inputs)[0].data_ptr() != address


@pytest.mark.parametrize("position", [-1, 1])
def test_donated_must_name_inputs(position):
    with pytest.raises(IndexError, match=f"donated must hold positions of the 1 inputs, but has {position}"):
        doubling(donated=[position])


@pytest.mark.parametrize("self_contained", [False, True])
@pytest.mark.parametrize("keeps", [False, True])
def test_result_of_a_call(device, self_contained, keeps):
    kept, addresses = [], []

    def clone(x):
        result = x.clone()
        addresses.append(result.data_ptr())
        kept.extend([result] * keeps)
        return result

    f = _core.Fusion()
    call = f.opaque(0, "clone", [f.tensor_input(DType.float32, [520])], [])
    f.output(doubled(f, f.opaque_result(call, 0, DType.float32, [520], [1])))
    callee = _core.PreparedCall(clone, [("operand", 0)], self_contained=self_contained)
    (y,) = _core.Executor(f, callees=[callee], min_donated_bytes=0).execute([torch.ones(520, device=device)])
    assert y.eq(2).all()
    assert all(x.eq(1).all() for x in kept)
    assert (y.data_ptr() in addresses) == (self_contained and not keeps)


def test_intermediate_passes_on_in_any_library(simulator, monkeypatch):
    from fusewright._arrays.numpy import LIBRARY

    f = _core.Fusion()
    f.output(
        doubled(f, _core.op_apply(f, "segment_set", [doubled(f, f.tensor_input(DType.float32, [40, 40]))]))
    )
    allocate, sizes = LIBRARY.allocate, []
    monkeypatch.setattr(LIBRARY, "allocate", lambda *args: sizes.append(args[1]) or allocate(*args))
    given = normal(40, 40).numpy()
    executor = _core.Executor(f)
    (y,) = executor.execute([given])
    np.testing.assert_array_equal(y, 4 * given)
    assert (len(executor.plan([given]).kernels), sizes) == (2, [(40, 40)])
