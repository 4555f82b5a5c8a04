"""Tracing leaves the generators and the warning filters that other threads use alone."""

import contextlib
import warnings

import numpy as np
import pytest

import fusewright as fw
from paused_tracing import Pause

pytestmark = pytest.mark.usefixtures("second_thread")


def test_its_random_numbers_are_not_drawn_again(cpu_executor, monkeypatch):
    stats, drawn = pytest.importorskip("scipy.stats"), []
    pause_in_dispatch(monkeypatch, lambda: drawn.append(np.random.random()))
    np.random.seed(0)
    function = fw.fuse(lambda x: stats.zscore(x))
    function(np.arange(5.0))
    before = fw.stats()["fallbacks"]
    Pause.actions.append(lambda: drawn.append(np.random.random()))
    function(np.arange(5.0))
    assert [*drawn, np.random.random()] == np.random.RandomState(0).random(3).tolist()
    assert fw.stats()["fallbacks"] == before


def test_nor_are_those_from_pytorchs_generator(cpu_executor, meanwhile):
    torch, drawn = pytest.importorskip("torch"), []
    torch.manual_seed(0)
    meanwhile.append(lambda: drawn.append(torch.rand(2)))
    drawn += [fw.fuse(lambda x: x * torch.rand(2))(torch.ones(2)), torch.rand(2)]
    torch.manual_seed(0)
    assert [x.tolist() for x in drawn] == [torch.rand(2).tolist() for _ in range(3)]


def test_scipys_own_random_numbers_are_those_of_the_plain_call(cpu_executor):
    stats, x = pytest.importorskip("scipy.stats"), np.random.default_rng(1).random(28)

    def results(function):
        np.random.seed(0)
        return function(x), function(x), np.random.random()

    def function(x):
        return stats.bws_test(x[:14], x[14:]).pvalue

    assert results(fw.fuse(function)) == results(function)


def test_its_warnings_and_filters_are_left_alone(cpu_executor, monkeypatch):
    stats = pytest.importorskip("scipy.stats")

    def warn():
        warnings.warn("seen", stacklevel=1)
        warnings.filterwarnings("error", "later")

    pause_in_dispatch(monkeypatch, warn)
    with pytest.warns(UserWarning, match="seen"):
        count = len(warnings.filters)
        fw.fuse(lambda x: stats.zscore(x))(np.arange(5.0))
        assert len(warnings.filters) == count + 1 and warnings.filters[0][0] == "error"


def pause_in_dispatch(monkeypatch, action):
    """Has the other thread act while SciPy's code is traced."""
    from fusewright._fuse.numpy import dispatch

    def pausing(tracer, *args):
        with Pause if tracer.depth else contextlib.nullcontext():
            return original(tracer, *args)

    original = dispatch._dispatch
    monkeypatch.setattr(dispatch, "_dispatch", pausing)
    Pause.actions.append(action)
