"""Custom operators and Triton kernels that write their arguments."""

import pytest

torch = pytest.importorskip("torch")

from backend_support import check_calls, compiled, counting
from torch._higher_order_ops import triton_kernel_wrap

import fusewright

STORE, SWAP = "in_place_tests.store.default", "in_place_tests.swap.default"
written = []


@torch.library.custom_op("in_place_tests::store", mutates_args=["cache"])
def store(cache: torch.Tensor, rows: torch.Tensor) -> None:
    written.append(cache.data_ptr())
    cache[: len(rows)] += rows


@torch.library.custom_op("in_place_tests::swap", mutates_args=["pair"])
def swap(pair: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    written.append(pair[0].data_ptr())
    first, second = (x.clone() for x in pair)
    pair[0].copy_(second + 1)
    pair[1].copy_(first * 2)
    return first, second


swap.register_fake(lambda pair: tuple(x.clone() for x in pair))


class StandIn:
    """Takes the place of a Triton kernel that does what `store` does, where there is no GPU."""

    arg_names = ("cache", "rows")

    def __getitem__(self, grid):
        return store._init_fn


@torch.compiler.allow_in_graph
def launch(cache, rows):
    table = triton_kernel_wrap.kernel_side_table
    triton_kernel_wrap.triton_kernel_wrapper_mutation(
        kernel_idx=table.add_kernel(StandIn()),
        constant_args_idx=table.add_constant_args({}),
        grid=[(1, 1, 1)],
        tma_descriptor_metadata={},
        kwargs={"cache": cache, "rows": rows},
    )


@pytest.fixture(params=["operator", "kernel"])
def writer(request, monkeypatch):
    """A function that adds rows to a cache, and the name of its fallback."""
    monkeypatch.setattr(triton_kernel_wrap, "get_mutated_tensors", lambda *_, **__: ["cache"])
    monkeypatch.setattr("fusewright._torch.backend.cache_tag", lambda *_: None)
    for table in ("id_to_kernel", "kernel_to_id"):  # which `aot_compile` would later try to save
        monkeypatch.setattr(triton_kernel_wrap.kernel_side_table, table, {})
    return (store, STORE) if request.param == "operator" else (launch, "triton kernel")


def between_readers(write, cache, rows):
    before = cache.flip(0) * 2
    write(cache, rows.sin())
    return before + cache


def twice(write, cache, rows):
    write(cache, rows)
    write(cache, cache[:2] * 2)
    return cache


def through_views(write, cache, rows):
    write(cache.view(2, 4, 3)[1], rows)
    return cache[4:]


def between_updates(write, cache, rows):
    cache[5] = rows[0]
    write(cache, rows)
    cache[6] = cache[0] + 1
    write(cache[2:], rows)
    return cache.sum(0)


def keeping_the_old(write, cache, rows):
    write(cache, rows)
    old = cache.clone()
    write(cache, rows)
    return old, old * cache


def reading_a_copy(write, cache, rows):
    hidden = cache * 2
    write(hidden, hidden.clone()[1:3])
    return hidden


def into_equal_tensors(write, cache, rows):
    first, second = cache.sum(1, keepdim=True) + cache, cache.sum(1, keepdim=True) + cache
    write(first, rows)
    return first, second


def into_a_copy(write, cache, rows):
    copy = cache.clone()
    write(copy[1:], rows)
    return copy.t()


def through_both_kinds(write, cache, rows):
    write(cache[::2], rows)
    old = swap([cache[:4], cache[4:]])[0]
    write(cache[1:], rows)
    return old


IN_PLACE = [between_readers, twice, through_views, between_updates]


def calls():
    return [(torch.randn(offset + 8, 3)[offset:], torch.randn(2, 3)) for offset in (2, 0)]


@pytest.mark.parametrize(
    "case", [*IN_PLACE, keeping_the_old, reading_a_copy, into_equal_tensors, into_a_copy]
)
def test_results_are_those_of_eager_mode(quick_executor, writer, case):
    check_calls(lambda *args: case(writer[0], *args), calls, quick_executor, [writer[1]], fullgraph=True)


@pytest.mark.parametrize("case", IN_PLACE)
def test_the_call_gets_the_argument_itself(quick_executor, writer, case):
    cache, rows = (x.to(quick_executor) for x in calls()[0])
    addresses = []
    for function in (case, compiled(case)):
        written.clear()
        function(writer[0], cache, rows)
        addresses.append(list(written))
    assert addresses[0] == addresses[1]


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_an_argument_at_an_offset(quick_executor, writer, dynamic):
    names = [writer[1], SWAP]
    check_calls(
        lambda *args: through_both_kinds(writer[0], *args), calls, quick_executor, names, dynamic=dynamic
    )


@pytest.mark.filterwarnings("ignore:.*another dtype")
@pytest.mark.parametrize(
    ("dtype", "view"),
    [
        (torch.complex64, lambda x: torch.view_as_real(x)[1]),
        (torch.float32, lambda x: torch.view_as_complex(x.view(4, 3, 2))[1]),
    ],
)
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_view_of_another_dtype(cpu_executor, writer, dtype, view, is_argument):
    def function(x):
        y = x if is_argument else x * 2
        writer[0](view(y), torch.ones(2))
        return y + 1

    torch.manual_seed(0)
    x = torch.randn(4, 6, dtype=dtype)
    torch.testing.assert_close(*((f(own := x.clone()), own) for f in (compiled(function), function)))


def test_in_kernels_and_with_changing_sizes(kernel_executor):
    def sized():
        return [(torch.randn(size + 1, 3)[1:], torch.randn(2, 3)) for size in (8, 11)]

    check_calls(lambda *args: between_updates(store, *args), sized, kernel_executor, [STORE], dynamic=True)


def test_a_bare_write_and_an_empty_result_take_no_kernel(kernel_executor):
    def function(cache, rows):
        store(cache, rows)
        result = torch.empty_like(rows)
        swap([result, rows])
        return result

    cache, rows = (x.to(kernel_executor) for x in calls()[0])
    expected, version = rows + 1, cache._version
    with counting() as growth:
        torch.testing.assert_close(compiled(function)(cache, rows), expected)
    assert growth["launches"] == 0 and cache._version > version


@pytest.mark.parametrize("trains", [False, True])
def test_several_written_tensors(quick_executor, trains):
    def function(x, pair):
        first, second = x.new_zeros(3), x.new_zeros(3)
        old = swap([first, second])[1] + swap(list(pair.unbind()))[0]
        return (x * first + second * old).sin() * pair[1]

    def arguments():
        return [(torch.randn(3, requires_grad=trains), torch.randn(2, 3))]

    check_calls(function, arguments, quick_executor, [SWAP])


def test_a_saved_tensor_keeps_its_value(quick_executor, writer):
    def function(x, cache):
        y = (x * (cache + 1)).sin()
        writer[0](cache, x.detach()[:2])
        return y * (cache + 1)

    def arguments():
        return [(torch.randn(8, 3, requires_grad=True), torch.randn(8, 3))]

    check_calls(function, arguments, quick_executor, [writer[1]])


@pytest.mark.parametrize("options", [{}, {"cuda_graphs": True}])
@pytest.mark.parametrize("kind", ["operator", "kernel"])
def test_a_cache_write_on_a_gpu_allocates_nothing_and_replays(cuda, kind, options):
    write = store if kind == "operator" else pytest.importorskip("triton_kernels").add_rows

    def function(cache, rows):
        write(cache[1], rows)

    cache, rows = torch.zeros(2, 4096, 1024, device=cuda), torch.ones(3, 1024, device=cuda)
    twin, replays = compiled(function, fullgraph=True, options=options), fusewright.stats()["replays"]
    for _ in range(3):
        twin(cache, rows)
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    twin(cache, rows)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    assert cache[1, :3].eq(4).all() and cache.sum() == 4 * rows.numel()
    assert (fusewright.stats()["replays"] > replays) == bool(options)


@pytest.mark.parametrize("options", [{}, {"cuda_graphs": True}])
@pytest.mark.parametrize("dynamic", [False, True])
def test_tuned_triton_kernels_train_among_ours(cuda, dynamic, options):
    square = pytest.importorskip("triton_kernels").Square.apply

    def arguments():
        return [(torch.randn(size, 40, requires_grad=True),) for size in (50, 50, 50, 50, 70)]

    def function(x):
        return square(x.sin() + 1).softmax(-1)

    check_calls(
        function, arguments, cuda, ["triton kernel"], fullgraph=True, dynamic=dynamic, options=options
    )
