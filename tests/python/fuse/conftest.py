"""Fixtures for the tests of other threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fusewright._fuse import authorship
from paused_tracing import Pause


@pytest.fixture
def second_thread():
    with ThreadPoolExecutor(1) as Pause.pool:
        Pause.pool.submit(int).result()
        yield


@pytest.fixture
def meanwhile(monkeypatch):
    """Has the other thread act when the function starts, with no code of ours in that function."""
    actions, run = [], authorship.Authorship.run

    def pausing(*args):
        if actions:
            Pause.pool.submit(actions.pop()).result()
        return run(*args)

    monkeypatch.setattr(authorship.Authorship, "run", pausing)
    return actions
