"""What plain code in another thread does while a function is traced."""

import collections
import functools
import heapq
import operator
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw
from fusewright._fuse.threads import OtherThreads

WEIGHT = np.ones(3)


class Meanwhile(type):
    """`with` runs an action in another thread, once. The search for state does not look into a metaclass."""

    def __enter__(cls):
        if cls.actions:
            cls.other.submit(cls.actions.pop()).result()

    def __exit__(cls, *_):
        pass


class Pause(metaclass=Meanwhile):
    actions = []  # noqa: RUF012


@pytest.fixture(autouse=True)
def second_thread():
    with ThreadPoolExecutor(1) as Pause.other:
        Pause.other.submit(int).result()
        yield


class Model:
    def __init__(self):
        self.weight, self.total = np.ones(3), np.zeros(3)


def test_its_writes_are_neither_undone_nor_repeated(cpu_executor, monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHT", np.ones(3))
    model, options, bias = Model(), types.SimpleNamespace(rate=1.0), np.ones(3)

    def publish(value):
        global WEIGHT
        nonlocal bias
        WEIGHT = np.full(3, value)
        model.weight, options.rate, bias = np.full(3, value), value, np.full(3, value)

    @fw.fuse
    def predict(x):
        with Pause:
            model.total = model.total + x
        return x * model.weight * options.rate * WEIGHT + bias

    Pause.actions.append(lambda: publish(2.0))
    predict(np.ones(3))
    assert (model.weight[0], options.rate, WEIGHT[0], bias[0]) == (2, 2, 2, 2)
    for value in (3.0, 1.0, 4.0):
        publish(value)
        assert predict(np.ones(3))[0] == value**3 + value
        assert (model.weight[0], options.rate, WEIGHT[0], bias[0]) == (value,) * 4
    assert model.total[0] == 4


def test_its_use_of_a_placeholder_raises_at_its_line(cpu_executor):
    def read():
        with pytest.raises(TypeError, match=r"test_other_threads.py:\d+: got a traced array") as caught:
            WEIGHT.sum()
        errors.append(caught)

    @fw.fuse
    def scale(x):
        with Pause:
            return x * WEIGHT

    errors = []
    Pause.actions.append(read)
    assert scale(np.full(3, 2.0)).tolist() == [2, 2, 2] and errors


def test_its_changes_of_containers_are_neither_undone_nor_repeated(cpu_executor):
    terms, options, recent = [np.ones(3)], {"rate": np.ones(3)}, collections.deque([np.ones(3)])

    def publish():
        terms.insert(0, np.full(3, 2.0))
        options["rate"], options["unread"] = np.full(3, 3.0), 1
        recent.appendleft(np.zeros(3))

    @fw.fuse
    def total(x):
        with Pause:
            return x * options["rate"] + sum(terms) + recent[-1]

    Pause.actions.append(publish)
    assert total(np.ones(3)).tolist() == [7] * 3
    assert [x.tolist() for x in (*terms, *recent)] == [[value] * 3 for value in (2, 1, 0, 1)]
    del terms[0], options["unread"], recent[0]  # the layout of the first call
    before = fw.stats()["fallbacks"]
    assert total(np.ones(3)).tolist() == [5] * 3
    assert (len(terms), len(options), len(recent)) == (1, 1, 1) and fw.stats()["fallbacks"] == before


def test_its_changes_of_a_module_are_neither_undone_nor_repeated(cpu_executor):
    torch = pytest.importorskip("torch")
    model, x = torch.nn.Sequential(torch.nn.LayerNorm(3), torch.nn.Dropout(1.0)), torch.arange(3.0)

    def publish():
        model[0].bias = torch.nn.Parameter(torch.ones(3))
        model.eval()

    @fw.fuse
    def predict(x):
        with Pause:
            return model(x)

    Pause.actions.append(publish)
    for is_training, will_train in [(False, False), (False, True), (True, True), (True, True)]:
        torch.testing.assert_close(predict(x), model(x))
        assert model.training is is_training and model[0].bias.tolist() == [1] * 3
        assert type(model[0].weight) is torch.nn.Parameter
        model.train(will_train)


def test_the_functions_own_changes_are_still_repeated(cpu_executor):
    heap, notes, push = [], {}, heapq.heappush

    @fw.fuse
    def noting(x):
        notes["calls"] = "some"
        return x + 1

    pushing = fw.fuse(lambda x: (push(heap, 1), x + 1))
    for _ in range(3):
        noting(np.ones(3)), pushing(np.ones(3))
        assert (heap.pop(), notes.pop("calls"), heap) == (1, "some", [])


class Lazy(Model):
    @functools.cached_property
    def parts(self):
        return {"twice": self.weight * 2}


def test_its_writes_through_a_library_are_made_once(cpu_executor):
    model, log, append, extend = Lazy(), [], operator.methodcaller("append", 1), list.__iadd__
    for function in (lambda x: (append(log), x + 1), lambda x: (extend(log, [2]), x + 1)):
        fw.fuse(function)(np.ones(3))
    assert log == [1, 2]
    assert fw.fuse(lambda x: x * model.parts["twice"])(np.ones(3))[0] == model.parts["twice"][0] == 2


def test_so_are_those_through_pytorchs_methods(cpu_executor):
    torch = pytest.importorskip("torch")
    x, parameters = torch.ones(3), torch.nn.ParameterList()
    fw.fuse(lambda x: (parameters.append(x * 2), x + 1))(x)
    assert len(parameters) == 1
    optimizer = torch.optim.SGD(parameters, lr=1.0)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.step()
    step = fw.fuse(lambda x: (schedule.step(), x + 1))
    for rate in (0.5, 0.25, 0.125):
        step(x)
        assert optimizer.param_groups[0]["lr"] == rate


def test_a_thread_that_only_waits_has_not_run(monkeypatch):
    started, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (started.set(), done.wait()))
    thread.start()
    started.wait()
    everyone, ours = sys._current_frames, (thread.ident, threading.get_ident())
    monkeypatch.setattr(sys, "_current_frames", lambda: {k: x for k, x in everyone().items() if k in ours})
    for _ in range(1000):  # until it has reached its wait
        if not (others := OtherThreads()).may_have_run():
            break
        thread.join(0.01)
    had_run = others.may_have_run()
    done.set()
    thread.join()
    assert not had_run and others.may_have_run()


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_an_update_of_an_array_is_no_write_to_a_container(cpu_executor, library):
    xp, log = pytest.importorskip(library), []

    @fw.fuse
    def update(x):
        x += len(log) * 0 + 1
        x[1:] *= 2
        with Pause:
            x[0] = 7

    Pause.actions.append(lambda: log.append("kept"))
    for expected in (["kept"], [], []):
        update(x := xp.ones(2))
        assert log == expected and x.tolist() == [7, 4]
        log.clear()
