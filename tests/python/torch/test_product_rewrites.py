"""The rewrites of matrix matmul. Each is compared with eager mode."""

import itertools

import pytest

torch = pytest.importorskip("torch")

import rewrite_support
from backend_support import compiled
from rewrite_support import agree, calls, shapes, whole

from fusewright._torch.rewrites import matmul, small_matmul

aten = torch.ops.aten
F = torch.nn.functional
device, graphs = rewrite_support.device, rewrite_support.graphs


PRODUCTS = (aten.mm.default, aten.mm.dtype, aten.addmm.default, aten.bmm.default)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_linear_layer_is_padded_once_for_both_passes(graphs, device, dynamic):
    x = whole(device, 2, 5, 16)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 1)
    agree(F.linear, x, whole(device, 13, 16), whole(device, 13))
    assert len(calls(graphs, *PRODUCTS)) == 3
    assert all(13 not in shape for node in calls(graphs, *PRODUCTS) for shape in shapes(node))
    assert len(calls(graphs, aten.constant_pad_nd.default)) == 3  # weight, bias and gradient


@pytest.mark.parametrize("turned", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_padded_products_have_aligned_rows(graphs, device, turned, batch):
    left, right = (
        whole(device, *batch, *shape[::-1], grad=False).mT
        if turn
        else whole(device, *batch, *shape, grad=False)
        for shape, turn in zip([(5, 7), (7, 11)], turned, strict=True)
    )
    right[..., 0, 0] = torch.inf  # zeros times this must stay out of the result
    agree(torch.matmul, left, right)
    (node,) = calls(graphs, *PRODUCTS)
    for matrix in (x.meta["val"] for x in (node, *node.args)):
        assert max(matrix.stride()[-2:]) % 8 == 0


@pytest.mark.parametrize("addend", [(), (1,), (11,), (5, 1), (5, 11)])
def test_addends_are_padded_with_the_product(graphs, device, addend):
    operands = whole(device, *addend), whole(device, 7, 5), whole(device, 7, 11)
    agree(lambda c, a, b: torch.addmm(c, a.t(), b, beta=2, alpha=-1), *operands)
    assert shapes(calls(graphs, aten.addmm.default)[0])[1:] == [(8, 7), (7, 16)]


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_sum_beside_a_padded_product_keeps_its_axis(graphs, device, turned, axis):
    matrix = whole(device, 8, 13, grad=False)
    matrix = matrix.t() if turned else matrix
    agree(lambda a, b: (a @ b, a.sum(axis)), matrix, whole(device, matrix.shape[1], 8, grad=False))
    assert calls(graphs, aten.constant_pad_nd.default)


def test_small_and_float32_products_are_not_padded(graphs, device, monkeypatch):
    agree(torch.mm, *(whole(device, 7, 7, dtype=torch.float32) for _ in range(2)))
    monkeypatch.setattr(matmul, "_MIN_FLOPS_PER_COPIED_BYTE", 60)
    agree(torch.mm, whole(device, 7, 7), whole(device, 7, 7))
    assert not calls(graphs, aten.constant_pad_nd.default)


def test_a_matrix_addend_moves_into_the_next_kernel(graphs, device):
    def function(c, a, b):
        return torch.addmm(c, a, b).relu(), torch.addmm(c[0], a, b).relu(), torch.addmm(c, b, a)

    agree(function, *(whole(device, 4, 4, dtype=torch.float32, grad=False) for _ in range(3)))
    assert [len(calls(graphs, target)) for target in (aten.mm.default, aten.addmm.default)] == [1, 2]


SEVERAL_RESULTS = {
    "topk": lambda x: x.topk(2).values,
    "max": lambda x: x.t().max(1).values,
    "chunk": lambda x: torch.mul(*x.chunk(2, 1)),
}


@pytest.mark.parametrize("reader", SEVERAL_RESULTS)
def test_a_products_only_reader_may_have_several_results(graphs, device, reader):
    left, right = (whole(device, 8, 8, dtype=torch.float32, grad=False) for _ in range(2))
    agree(lambda a, b: SEVERAL_RESULTS[reader](a @ b), left, right)


@pytest.fixture
def wide_products(device, monkeypatch):
    """Lets the CPU too write a 16-bit product in float32."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        if device == "cpu":
            library.impl("mm.dtype", lambda a, b, dtype: a.to(dtype) @ b.to(dtype), "CPU")
            monkeypatch.setattr(matmul, "can_write_float32", lambda x: x.dtype == torch.bfloat16)
        yield


@pytest.mark.parametrize("case", ["small", "large", "dynamic", "returned"])
def test_a_small_products_bias_moves_into_the_next_kernel(graphs, device, wide_products, monkeypatch, case):
    def function(*operands):
        return F.linear(*operands) if case == "returned" else F.linear(*operands).relu()

    monkeypatch.setattr(matmul, "_MAX_UNBIASED_ELEMENTS", 127 if case == "large" else 128)
    agree(
        function, *(whole(device, *shape) for shape in [(2, 4, 8), (16, 8), (16,)]), dynamic=case == "dynamic"
    )
    assert len(calls(graphs, aten.addmm.default)) == (case != "small")


def test_biases_wait_for_their_readers(graphs, device, wide_products):
    def function(x, *parameters):
        first, second = linears(x, *parameters)
        return (first * 2).flatten(0, 1) @ (second * 2).flatten(0, 1).t()

    agree(function, whole(device, 2, 4, 8).detach() / 2, *layers(device, [8, 8], grad=True))
    order = [node.target for node in graphs[0].nodes if node.target in (aten.mm.dtype, aten.add.Tensor)]
    assert order == [aten.mm.dtype] * 2 + [aten.add.Tensor] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_cuda_a_bias_that_cancels_its_product_loses_no_digits(graphs, cuda, dtype):
    x = torch.tensor([[4096.0, 1, 0, 0, 0, 0, 0, 0]] * 8, dtype=dtype, device=cuda)
    bias = torch.full((8,), -4096.0, dtype=dtype, device=cuda)
    got = compiled(lambda *operands: F.linear(*operands).relu())(x, torch.ones_like(x), bias)
    assert got.dtype == dtype and got.unique().tolist() == [1]
    assert len(calls(graphs, aten.mm.dtype)) == 1


def test_a_product_that_wants_padding_keeps_its_bias(graphs, device, wide_products):
    agree(
        lambda *operands: F.linear(*operands).relu(), *(whole(device, *x) for x in [(8, 13), (8, 13), (8,)])
    )
    assert shapes(calls(graphs, aten.addmm.default)[0])[1] == (8, 16)


def layers(device, widths, *, grad=False):
    return [whole(device, *shape, grad=grad) for width in widths for shape in [(width, 8), (width,)]]


def linears(x, *parameters):
    return [F.linear(x, *pair) for pair in zip(parameters[::2], parameters[1::2], strict=True)]


@pytest.mark.parametrize("dynamic", [False, True])
def test_products_of_one_operand_merge_in_fours(graphs, device, dynamic):
    x = whole(device, 2, 3, 8, grad=False)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 1)
    agree(linears, x, *layers(device, [8, 16, 8, 8, 24]))
    assert sorted(shapes(node)[-1] for node in calls(graphs, *PRODUCTS)) == [(8, 24), (8, 40)]


def test_merged_products_follow_their_weights(graphs, device):
    x, parameters = whole(device, 3, 8, grad=False), layers(device, [8, 8])
    twin = compiled(linears)
    for _ in range(2):
        torch.testing.assert_close(twin(x, *parameters), linears(x, *parameters))
        for parameter in parameters:
            parameter.data.add_(1)  # which no version counter notices
    assert len(calls(graphs, *PRODUCTS)) == 1


def test_products_merge_under_autocast_and_with_upright_weights(graphs, device):
    def function(x, first, second):
        with torch.autocast(device, torch.bfloat16):
            results = (x @ first).relu(), x @ second
        second.add_(1)
        return results

    operands = [
        whole(device, *shape, dtype=torch.float32, grad=False) for shape in [(2, 3, 8), (8, 8), (8, 16)]
    ]
    twins = [operand.clone() for operand in operands]
    torch.testing.assert_close((compiled(function)(*twins), twins), (function(*operands), operands))
    assert [shapes(node) for node in calls(graphs, *PRODUCTS)] == [[(6, 8), (8, 24)]]


APART = {
    "another operand": lambda x, a, b: (x @ a, x.t() @ b),
    "a rounded operand": lambda x, a, b: (x @ a, (x.to(torch.int8).float()) @ b),
    "a weight that waits for the first": lambda x, a, b: x @ (x @ a + b),
    "another layout": lambda x, a, b: (x @ a, x @ b.t()),
    "a scale": lambda x, a, b: (torch.addmm(a[0], x, a), torch.addmm(b[0], x, b, alpha=2)),
}


@pytest.mark.parametrize("case", APART)
def test_unlike_products_stay_apart(graphs, device, case):
    agree(APART[case], *(whole(device, 8, 8, dtype=torch.float32, grad=False) / 2 for _ in range(3)))
    assert len(calls(graphs, *PRODUCTS)) == 2


@pytest.mark.parametrize("limit", ["_MAX_WEIGHT_BYTES", "_MAX_RESULT_ELEMENTS", None])
def test_large_products_and_those_of_training_stay_apart(graphs, device, monkeypatch, limit):
    if limit:
        monkeypatch.setattr(small_matmul, limit, 8)
    agree(linears, whole(device, 8, 8, grad=False), *layers(device, [8, 8], grad=limit is None))
    assert not calls(graphs, aten.cat.default)


@pytest.mark.parametrize(
    ("backend", "length"),
    [("CUDNN_ATTENTION", 24), *itertools.product(["FLASH_ATTENTION", "EFFICIENT_ATTENTION"], [1, 24])],
)
def test_cuda_attention_reads_a_merged_product_in_place(graphs, cuda, backend, length):
    def function(x, *weights):
        heads = (F.linear(x, weight).view(2, -1, 2, 64).transpose(1, 2) for weight in weights)
        return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)

    operands = [whole(cuda, *shape, grad=False) / 8 for shape in [(2, length, 128), *[(128, 128)] * 3]]
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
        got, expected = compiled(function)(*operands), function(*operands)
    assert (got - expected).float().norm() <= 2**-7 * expected.float().norm()
    (attention,) = (node for node in graphs[0].nodes if "attention" in str(node.target))
    assert [x.meta["val"].stride(0) for x in attention.args[:3]] == [length * 384] * 3


def test_cuda_gradients_of_autocast_weights_are_written_as_float32(graphs, cuda):
    def function(x, weight):
        with torch.autocast("cuda", torch.bfloat16):
            return F.linear(x, weight)

    agree(function, whole("cuda", 8, 16), whole("cuda", 24, 16, dtype=torch.float32))
    assert len(calls(graphs, aten.mm.dtype)) == 1


def test_a_product_of_the_forward_pass_is_rounded_before_its_cast(graphs, device, wide_products):
    x = torch.tensor([[256.0, 1] + [0] * 6] * 8, dtype=torch.bfloat16, device=device)
    assert compiled(lambda a, b: (a @ b).float())(x, torch.ones_like(x)).unique().tolist() == [256]


def test_cuda_a_float16_gradient_overflows_as_a_gradient_scaler_expects(graphs, cuda):
    def function(x, weight):
        with torch.autocast("cuda", torch.float16):
            return F.linear(x, weight)

    weight = torch.zeros(8, 8, device=cuda, requires_grad=True)
    result = compiled(function)(torch.full((8, 8), 256.0, device=cuda), weight)
    result.backward(torch.full_like(result, 256))
    assert weight.grad.isinf().all()
