"""Threads, forks, contexts and a lack of memory, on a GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fusewright._torch.backend import compile_graph
from runtime_support import make, run_script

pytestmark = pytest.mark.usefixtures("cuda")


def scaled_sum(factor):
    """On a long input, its reduction is split and needs a workspace."""
    return make(lambda f, x: [f.reduce("sum", f.map("mul", [x, factor]), [0], False)], 1)


def test_eight_threads_on_their_own_streams_compile_and_run_the_same_and_their_own_fusions():
    shared, together = scaled_sum(0.5), threading.Barrier(8)

    def work(thread):
        own = scaled_sum(2.0**thread)
        together.wait()
        with torch.cuda.stream(torch.cuda.Stream()):
            sums = []
            for call in range(30):
                x = torch.full((1 << (18 + call % 3),), thread + 1.0, device="cuda")
                sums += [total / len(x) for run in (shared, own) for total in run.execute([x])]
            return torch.stack(sums).tolist()

    with ThreadPoolExecutor(8) as pool:
        for thread, means in enumerate(pool.map(work, range(8))):
            assert means == [(thread + 1) / 2, (thread + 1) * 2**thread] * 30


def test_the_first_launch_of_a_process_may_come_from_autograds_thread():
    run_script("""
        import threading, torch
        from runtime_support import adder

        class Doubling(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x.clone())

            @staticmethod
            def backward(context, gradient):
                assert threading.current_thread() is not threading.main_thread()
                return adder().execute([gradient, gradient])[0]

        x, gradient = torch.ones(1000, device="cuda", requires_grad=True), torch.arange(1000.0, device="cuda")
        Doubling.apply(x).backward(gradient)
        assert torch.equal(x.grad, 2 * gradient)
    """)


def test_a_first_call_leaves_another_threads_capture_intact():
    x = torch.ones(1 << 20, device="cuda")
    run, stream, graph = scaled_sum(0.375), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def on_stream(action):
        with torch.cuda.stream(stream):
            return action()

    with ThreadPoolExecutor(1) as pool:
        # PyTorch may not take memory from the driver meanwhile, so this tensor keeps a block in its pool.
        kept = pool.submit(on_stream, lambda: torch.empty(1, device="cuda")).result()
        with torch.cuda.graph(graph):
            doubled = x + x
            (total,) = pool.submit(on_stream, lambda: run.execute([x])).result()
    graph.replay()
    torch.cuda.synchronize()
    assert total.item() == 0.375 * len(x) and doubled[-1].item() == 2 and kept.is_cuda


def test_a_child_may_use_the_gpu_unless_its_parent_has():
    message = run_script("""
        import torch
        from fusewright import _core
        from runtime_support import adder, in_child

        def add_on_gpu():
            x = torch.ones(100, device="cuda")
            assert adder().execute([x, x])[0].tolist() == [2] * 100

        def count_gpus():
            try:
                _core.gpu_count()
            except RuntimeError as error:
                print(error)

        x = torch.ones(999)
        assert adder().plan([x, x]).kernels[0].compile().cubin
        in_child(add_on_gpu)
        add_on_gpu()
        in_child(count_gpus)
        add_on_gpu()
    """)
    assert "'spawn'" in message


def test_a_call_stays_in_the_callers_green_context():
    if not torch.cuda.green_contexts.SUPPORTED or torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs green contexts")
    run_script("""
        import torch
        from runtime_support import adder, picker
        add, pick = adder(), picker()
        x, at = torch.zeros(1024, device="cuda"), torch.arange(1024, device="cuda")
        add.execute([x, x])
        green = torch.cuda.green_contexts.GreenContext.create(16, 0)
        green.set_context()
        for value in (1, 2):
            torch.cuda._sleep(100_000_000)
            x.fill_(value)
            assert pick.execute([add.execute([x, x])[0], at])[0].tolist() == [2 * value] * 1024
        green.pop_context()
        assert pick.execute([x, at])[0].tolist() == [2] * 1024
    """)


def test_running_out_of_memory_is_pytorchs_error_leaks_nothing_and_the_next_call_works():
    def body(f, x, y):  # the sum is allocated before the product is refused
        return [f.map("mul", [f.reduce("sum", x, [0], False), y])]

    run = make(body, 2, 2)
    x = torch.ones(1 << 16, 64, device="cuda")
    y = torch.ones(1, 64, device="cuda")
    before = torch.cuda.memory_allocated()
    for _ in range(3):
        with pytest.raises(torch.OutOfMemoryError):
            run.execute([x, y.expand(1 << 32, 64)])  # 1 TiB
        assert torch.cuda.memory_allocated() == before
    assert run.execute([x, y.expand(3, 64)])[0].tolist() == [[1 << 16] * 64] * 3


def test_a_compiled_function_runs_out_of_memory_as_an_eager_one_does():
    torch.compiler.reset()
    outer = torch.compile(lambda x: x[:, None] * x, backend=compile_graph, dynamic=False)
    with pytest.raises(torch.OutOfMemoryError):
        outer(torch.ones(1 << 19, device="cuda"))
    assert outer(torch.full((3,), 2.0, device="cuda")).tolist() == [[4] * 3] * 3
