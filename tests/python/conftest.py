"""Fixtures that all tests share."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps the tests out of the user's disk cache, unless a variable names one."""
    os.environ.setdefault("FUSEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    # PyTorch sets this one itself, and a trace that an earlier run has kept would hide a test's mocks.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("traces"))


@pytest.fixture
def cpu_executor(monkeypatch):
    """Runs host arrays on the CPU executor, as by default; gives the torch device."""
    monkeypatch.delenv("FUSEWRIGHT_EVALUATE", raising=False)
    monkeypatch.delenv("FUSEWRIGHT_SIMULATE", raising=False)
    return "cpu"


@pytest.fixture
def evaluator(monkeypatch):
    """Runs host arrays on the evaluator."""
    monkeypatch.delenv("FUSEWRIGHT_SIMULATE", raising=False)
    monkeypatch.setenv("FUSEWRIGHT_EVALUATE", "1")


@pytest.fixture
def simulator(monkeypatch):
    """Runs host arrays as generated kernels under the simulator; gives the torch device."""
    monkeypatch.setenv("FUSEWRIGHT_SIMULATE", "1")
    return "cpu"


@pytest.fixture
def cuda():
    """Skips without a GPU; gives the torch device."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU, and PyTorch finds none")
    return "cuda"


@pytest.fixture(params=["cpu_executor", "simulator", "cuda"])
def executor(request):
    """Runs a test on each executor; gives the torch device on which to make its inputs."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["simulator", "cuda"])
def kernel_executor(request):
    """As `executor`, for the two that run generated kernels."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu_executor", "cuda"])
def quick_executor(request):
    """As `executor`, without the simulator, for programs that take it long to compile."""
    return request.getfixturevalue(request.param)
