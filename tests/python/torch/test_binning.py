"""Bags, histograms and counts run in kernels, and so can be captured."""

import pytest

torch = pytest.importorskip("torch")

from backend_support import check_calls, compiled, counting, whole

import fusewright

F = torch.nn.functional

COUNTS = {
    "slice": lambda ids, p: torch.bincount(ids * 2, minlength=8)[1:8].cumsum(0),
    "product": lambda ids, p: (torch.bincount(ids, minlength=8) * p).sum(),
    "weights": lambda ids, p: torch.bincount(ids, p.detach()[ids], 8).view(2, 4) * p[0],
    "narrow": lambda ids, p: torch.bincount(ids.to(torch.uint8), minlength=len(p))[: len(p)] * p,
}


def routes(trains=False):
    return [(torch.randint(8, (count,)), whole(8).requires_grad_(trains)) for count in (50, 50, 3)]


@pytest.mark.parametrize("name", COUNTS)
def test_bincount_of_a_known_size(quick_executor, name):
    check_calls(COUNTS[name], lambda: routes(trains=name != "slice"), quick_executor, fullgraph=True)


def test_bincount_under_fuse(quick_executor):
    with torch.device(quick_executor):
        ids, p = routes()[0]
    with counting() as growth:
        for function in COUNTS.values():
            torch.testing.assert_close(fusewright.fuse(function)(ids, p), function(ids, p))
    assert not growth["fallbacks"]


@pytest.mark.filterwarnings("ignore:.*runs unfused")
def test_conditions_on_sizes_from_data_are_checked_under_fuse(cpu_executor):
    ids, p = torch.tensor([0, 9]), torch.arange(8.0) - 5
    with pytest.raises(RuntimeError, match="must match the size"):
        fusewright.fuse(COUNTS["product"])(ids, p)
    with pytest.raises(RuntimeError, match="must match the size"):
        fusewright.fuse(lambda ids, p: COUNTS["slice"](ids, p).sum() + (p[p > 0] + p[p < 0]))(ids, p)


@pytest.mark.parametrize(
    "keep", [lambda counts: counts[:9], lambda counts: counts[-2:], lambda counts: counts]
)
def test_bins_beyond_minlength_are_left_to_pytorch(cpu_executor, keep):
    def function(ids):
        return keep(torch.bincount(ids, minlength=8)) * 2, keep(torch.bincount(ids, ids.half(), 8)) / 3

    ids = torch.tensor([0, 8, 8, 11], dtype=torch.int32)
    torch.testing.assert_close(compiled(function, fullgraph=True)(ids), function(ids))


@pytest.mark.parametrize(("name", "bad"), [("slice", -1), ("product", -1), ("product", 8)])
def test_bincount_refuses_what_eager_mode_does(cpu_executor, name, bad):
    with pytest.raises(IndexError, match=r"bincount: .*out of range"):
        compiled(COUNTS[name], fullgraph=True)(torch.tensor([1, bad]), torch.ones(8))


def regular(table, ids, weights):
    return F.embedding_bag(ids.view(4, 3), table, mode="sum", per_sample_weights=weights.view(4, 3))


def ragged(mode, **options):
    def function(table, ids, weights):
        offsets = torch.arange(4, device=ids.device) // 2 * 5  # two bags are empty
        given = weights if mode == "sum" else None
        return (
            F.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=given, **options) * weights[0]
        )

    return function


def bags():
    return [(whole(5, 8).requires_grad_(), torch.arange(12) * 3 % 5, whole(12).requires_grad_())]


@pytest.mark.parametrize(
    "function", [regular, ragged("sum", padding_idx=1), ragged("mean"), ragged("mean", padding_idx=3)]
)
def test_the_gradients_of_a_bag(kernel_executor, function):
    check_calls(function, bags, kernel_executor)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("bins", "low", "high"), [(8, 0, 8), (8, 0, 7), (3, -4, 13)])
def test_a_histogram_of_integers_on_cuda(cuda, dtype, bins, low, high):
    ids = torch.cat([torch.arange(-9, 20).repeat(3), torch.tensor([torch.iinfo(dtype).max])])
    check_calls(lambda x: torch.histc(x, bins, low, high), lambda: [(ids.to(cuda, dtype),)], cuda)


def test_all_are_replayed_on_cuda(cuda):
    def function(table, ids, weights):
        counts = (
            torch.bincount(ids, minlength=5)[:5]
            + torch.histc(ids, 5, 0, 5)
            + weights.detach().histc(5, -9, 9)
        )
        return ragged("sum")(table, ids, weights), counts

    before = fusewright.stats()["replays"]
    options = {"fullgraph": True, "mode": "reduce-overhead"}
    check_calls(function, lambda: [call for _ in range(5) for call in bags()], cuda, **options)
    assert fusewright.stats()["replays"] - before >= 6
