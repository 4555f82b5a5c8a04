"""What plain code in another thread does while a function is traced."""

import threading
import types

import numpy as np
import pytest

import fusewright as fw

WEIGHT = np.ones(3)


class Meanwhile(type):
    """`with` runs an action in another thread, once. The search for state does not look into a metaclass."""

    def __enter__(cls):
        if cls.actions:
            thread = threading.Thread(target=cls.actions.pop())
            thread.start()
            thread.join()

    def __exit__(cls, *_):
        pass


class Pause(metaclass=Meanwhile):
    actions = []  # noqa: RUF012


@pytest.fixture(autouse=True)
def second_thread():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield
    done.set()
    thread.join()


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
