"""What only a GPU can show: streams, capture, contexts and late faults."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fusewright import FusionDefinition
from runtime_support import DType, adder, make, run_script

pytestmark = pytest.mark.usefixtures("cuda")


def summer():
    """On a long input, its reduction is split and needs a workspace."""
    return make(lambda f, x: [f.reduce("sum", x, [0], False)], 1)


def test_kernels_wait_on_the_callers_stream_and_the_host_does_not():
    add = adder()
    x = torch.zeros(1024, device="cuda")
    add.execute([x, x])
    x.fill_(0)  # PyTorch loads a kernel at its first use, which waits for the GPU
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        add.execute([x, x])  # so may its first allocation on a stream
        torch.cuda._sleep(1_000_000_000)
        x.fill_(1)
        (total,) = add.execute([x, x])
        assert not stream.query()
    stream.synchronize()
    assert total.tolist() == [2] * 1024


def test_one_split_reduction_runs_on_two_streams_at_once():
    run = summer()
    inputs = [torch.full((1 << 22,), value, device="cuda") for value in (1.0, 2.0)]
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    sums = []
    for _ in range(50):
        for x, stream in zip(inputs, streams, strict=True):
            with torch.cuda.stream(stream):
                sums += run.execute([x])
    torch.cuda.synchronize()
    assert torch.stack(sums).tolist() == [1 << 22, 1 << 23] * 50


def test_the_first_call_of_a_process_may_be_captured():
    run_script("""
        import torch
        from runtime_support import picker
        from test_gpu_runtime import summer
        table = torch.ones(1000, device="cuda")
        indices = torch.arange(1 << 22, device="cuda") % 1000
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            (total,) = summer().execute(picker().execute([table, indices]))
        for value in (1, 2):
            table.fill_(value)
            graph.replay()
            assert total.item() == value << 22
    """)


def test_a_first_call_may_come_from_a_new_thread():
    x = torch.ones(100, device="cuda")
    run = make(lambda f, x: [f.map("mul", [x, 17.0])], 1)
    with ThreadPoolExecutor(1) as pool:
        (product,) = pool.submit(run.execute, [x]).result()
    assert product.tolist() == [17] * 100


def test_autotune_leaves_the_tensors_alone_and_a_second_process_loads_only_the_winners(tmp_path):
    script = """
        import fusewright, torch
        from runtime_support import DType, make

        def sum_and_increment(f, x):
            f.store_into(x, f.map("add", [x, 1.0]))
            return [f.reduce("sum", x, [0], False)]

        def pick(f, table, at):  # out of range on the scratch memory's zeros
            return [f.gather(table, f.sizes(at), [f.map("sub", [at, 5000])])]

        summing = make(sum_and_increment, 1, autotune=True)
        picking = make(pick, 1, (DType.int64, 1), autotune=True)
        x = torch.ones((1 << 20) + 1, device="cuda")[1:]
        table = torch.arange(1000.0, device="cuda")
        at = torch.arange(300_000, device="cuda") % 1000 + 5000
        for value in (1, 2):
            (total,), (picked,) = summing.execute([x]), picking.execute([table, at])
            assert total.item() == value << 20 and (x == value + 1).all()
            assert torch.equal(picked, table[at - 5000])
        print(fusewright.stats()["compiled"], fusewright.stats()["disk_hits"])
    """
    first, second = (run_script(script, FUSEWRIGHT_CACHE_DIR=tmp_path).split() for _ in range(2))
    assert int(second[0]) == 0 and 0 < int(second[1]) < int(first[0])


def test_mixed_devices_are_named():
    with pytest.raises(ValueError, match="input 1 must be on cuda:0, as input 0 is, but is on cpu"):
        adder().execute([torch.ones(4, device="cuda:0"), torch.ones(4)])


def test_a_fusion_without_tensors_runs_on_the_gpu():
    (counted,) = make(lambda f, n: [f.iota(n)], DType.int64).execute([3])
    assert counted.is_cuda and counted.tolist() == [0, 1, 2]


def test_a_call_runs_on_its_tensors_own_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = torch.ones(4, device="cuda:1")
    (total,) = adder().execute([x, x])
    assert total.device == x.device and total.tolist() == [2] * 4 and torch.cuda.current_device() == 0


def new_fusion(number):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.add(fd.define_tensor([-1]), float(number)))
    return fd


def test_unloading_spares_queued_kernels_and_captured_graphs(cuda):
    x, graph = torch.zeros(256, device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (captured,) = new_fusion(-1).execute([x])
    results = []
    for number in range(140):  # more than the unused kernels that stay loaded
        torch.cuda._sleep(50_000_000 * (number > 120))
        results += new_fusion(number + 2).execute([x])
    # These first calls unload during a capture. It takes seconds, in which JAX's threads may call CUDA.
    with torch.cuda.graph(later := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        results += [new_fusion(number + 2).execute([x])[0] for number in range(140, 210)]
    x.fill_(0.5)
    graph.replay()
    later.replay()
    assert captured.unique().tolist() == [-0.5]
    assert [y[0].item() for y in results] == [number + 2 + 0.5 * (number >= 140) for number in range(210)]
