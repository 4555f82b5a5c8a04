"""What plain code in another thread does while a function is traced."""

import collections
import contextlib
import functools
import heapq
import operator
import os
import sys
import threading
import time
import types

import numpy as np
import pytest

import fusewright as fw
from fusewright._fuse.threads import OtherThreads
from paused_tracing import Pause, set_other

pytestmark = pytest.mark.usefixtures("second_thread")
WEIGHT = np.ones(3)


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


def appending(log, x):
    log.append("own")


def appending_a_result(log, x):
    log += [x * 2]


def popping(log, x):
    del log[0]


def setting(state, x):
    state["own"] = 1


def updating(state, x):
    state.update((key, x + 1) for key in ("own", "new"))


def counting(state, x):
    state["count"] += 1


def moving(state, x):
    state["own"] = state.pop("own") + 1


def setting_an_attribute(model, x):
    model.total = model.total + x


class Slotted:
    __slots__ = ("other", "total")

    def __init__(self):
        self.total, self.other = np.zeros(3), 0


def described(value):
    if isinstance(value, Slotted | types.SimpleNamespace):
        return value.total.tolist(), value.other
    return repr(sorted(value.items()) if type(value) is dict else value)


# The state, the function's write, and the other thread's.
SHARED = {
    "item": (lambda: {"own": 0, "other": 0}, setting, set_other),
    "new item": (dict, setting, set_other),
    "deleted item": (lambda: {"other": 0}, setting, lambda state: state.pop("other")),
    "update": (lambda: {"own": 0, "other": 0}, updating, set_other),
    "default": (lambda: collections.defaultdict(int, other=0), counting, set_other),
    "order": (lambda: collections.OrderedDict(own=0, other=0), moving, set_other),
    "append": (list, appending, lambda log: log.insert(0, "other")),
    "result": (lambda: [1], appending_a_result, lambda log: log.pop(0)),
    "pop": (lambda: [1, 2], popping, lambda log: log.append(3)),
    "deque": (lambda: collections.deque([1]), appending, lambda log: log.appendleft(2)),
    "set": (set, lambda members, x: members.add(1), lambda members: members.add(2)),
    "heap": (lambda: [1], lambda heap, x: heapq.heappush(heap, 2), lambda heap: operator.setitem(heap, 0, 0)),
    "slot": (Slotted, setting_an_attribute, lambda model: setattr(model, "other", 7)),
    "attribute": (
        lambda: types.SimpleNamespace(total=np.zeros(3), other=0),
        setting_an_attribute,
        lambda model: setattr(model, "other", 7),
    ),
}


@pytest.mark.parametrize("own_is_first", [False, True])
@pytest.mark.parametrize("name", SHARED)
def test_both_write_to_one_nest(cpu_executor, name, own_is_first):
    make, own, other = SHARED[name]

    def function(state, x):
        if own_is_first:
            own(state, x)
        with Pause:
            pass
        if not own_is_first:
            own(state, x)
        return x + 1

    def states(function):
        first, *later = found = [make() for _ in range(3)]
        Pause.actions.append(lambda: other(first))
        function(first, np.ones(3))
        before = fw.stats()["fallbacks"]
        for state in later:
            function(state, np.ones(3))
        assert fw.stats()["fallbacks"] == before
        return list(map(described, found))

    assert states(fw.fuse(function)) == states(function)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_its_write_is_not_repeated_beside_the_functions(cpu_executor, library):
    x, state = pytest.importorskip(library).ones(3), {"own": 0, "other": 0}

    @fw.fuse
    def function(x):
        state["own"] += 1
        with Pause:
            return x + 1

    Pause.actions.append(lambda: set_other(state))
    for other in (7, 0, 0):
        assert function(x).tolist() == [2] * 3 and state == {"own": 1, "other": other}
        state.update(own=0, other=0)


def test_so_with_a_variable_that_the_function_might_have_set(cpu_executor, monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHT", 0)
    monkeypatch.setenv("STAGE", "first")
    level = 0

    def publish(value):
        global WEIGHT
        nonlocal level
        WEIGHT, level, os.environ["STAGE"] = value, value, "second" if value else "first"

    @fw.fuse
    def function(x):
        if x.ndim > 1:
            publish(1)
        with Pause:
            return x + 1

    Pause.actions.append(lambda: publish(7))
    for expected in [(7, 7, "second"), (0, 0, "first"), (0, 0, "first")]:
        function(np.ones(3))
        assert (WEIGHT, level, os.environ["STAGE"]) == expected
        publish(0)


def test_a_value_that_it_sets_for_a_while_is_not_kept_in_the_trace(cpu_executor):
    state = {"scale": 1}

    @fw.fuse
    def function(x):
        with Pause:
            y = x * state["scale"]
        with Pause:
            return y

    Pause.actions += [lambda: state.update(scale=1), lambda: state.update(scale=5)]
    function(np.ones(3))
    assert function(np.ones(3))[0] == 1


def test_nor_is_one_that_it_sets_before_the_function_starts(cpu_executor, monkeypatch):
    state, trace = {"scale": 1}, fw.FusedFunction._traced
    function = fw.fuse(lambda x: x * state["scale"])
    with monkeypatch.context() as patch:
        publish = functools.partial(Pause.pool.submit, state.update, scale=5)
        patch.setattr(fw.FusedFunction, "_traced", lambda *args: publish().result() or trace(*args))
        assert function(np.ones(3))[0] == 5
    state["scale"] = 1
    assert function(np.ones(3))[0] == 1


def test_a_write_over_the_functions_own_raises_at_its_line(cpu_executor):
    state = {"count": 0, "weight": np.ones(3)}

    @fw.fuse
    def function(x):
        state["count"] += 1
        with Pause:
            return x * state["weight"]

    Pause.actions.append(lambda: counting(state, None))
    with pytest.raises(TypeError, match=r'threads.py:\d+: .* another thread\'s\n +state\["count"\] \+= 1'):
        function(np.ones(3))
    assert state["count"] == 2 and type(state["weight"]) is np.ndarray


def test_a_call_that_turns_out_to_be_of_compiled_code_writes_once(cpu_executor):
    log, large = [], [[] for _ in range(2000)]  # too many to read around each call

    @fw.fuse
    def function(x):
        for write in (lambda log: None, lambda log: None, operator.methodcaller("append", 1)):
            write(log)
        return x + len(large)

    with contextlib.suppress(TypeError):  # the answer if the other thread may have made the write
        function(np.ones(3))
    assert log == [1]


def test_a_warm_call_writes_only_what_the_function_does(cpu_executor, monkeypatch):
    state, log, model = {"own": 0, "other": 0}, [], Model()
    recent = collections.deque([1, 2, 3], maxlen=3)

    def publish(name):
        state["other"], model.weight = 7, None
        log.append("other")
        recent[1] = 5

    @fw.fuse
    def function(x):
        state["own"], model.total = 1, x * model.weight
        log.append("own")
        recent.append(4)
        return np.linalg.det(np.diag(x))

    function(np.ones(3))
    state["own"] = 0
    log.clear()
    recent.extend([1, 2, 3])
    monkeypatch.setattr("fusewright._fuse.numpy.library_calls.count_fallback", publish)  # amid the kernels
    function(np.ones(3))
    assert (state, log, model.weight, list(recent)) == (
        {"own": 1, "other": 7},
        ["other", "own"],
        None,
        [5, 3, 4],
    )


def test_a_write_under_a_lock_is_made_under_it(cpu_executor):
    lock, model = threading.Lock(), Model()

    @fw.fuse
    def add(x):
        with lock:
            model.total = model.total + x

    before = fw.stats()["fallbacks"]
    add(np.ones(3))
    assert model.total[0] == 1 and fw.stats()["fallbacks"] != before


def test_the_write_of_a_thread_that_the_function_starts_is_made_once(cpu_executor):
    log = []

    @fw.fuse
    def function(x):
        thread = threading.Thread(target=log.append, args=[1])
        thread.start()
        thread.join()
        return x + 1

    function(np.ones(3))
    assert log == [1]


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_a_busy_thread_does_not_keep_a_function_from_being_fused(cpu_executor, caplog, library):
    x, log, done = pytest.importorskip(library).ones(3), [], threading.Event()
    model = Model()
    model.total, model.batches = x * 1, 0

    def load():
        while not done.is_set():
            model.batches += 1
            time.sleep(0)

    @fw.fuse
    def step(x):
        model.total = model.total + x
        log.append("step")

    loading, before = Pause.pool.submit(load), fw.stats()["fallbacks"]
    try:
        with caplog.at_level("DEBUG", "fusewright"):
            for _ in range(3):
                step(x)
                assert log.pop() == "step" and not log
    finally:
        done.set()
    loading.result()
    assert model.total.tolist() == [4] * 3 and fw.stats()["fallbacks"] == before
    assert caplog.messages.count("traced step") == 1
