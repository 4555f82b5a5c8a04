"""A process that judges the seeds it is sent, and shrinks the failures."""

import logging
import time
from multiprocessing.connection import Connection

import torch

from .generator import program_for
from .outcomes import Outcome
from .programs import Program
from .shrinking import shrunk
from .supervisor import Report
from .verdicts import Verdict, judge


def serve(connection: Connection, device: str, shrinking_seconds: float) -> None:
    """Reports after each stage, so that the supervisor has a script even if the next one crashes."""
    torch.set_num_threads(1)
    logging.disable(logging.CRITICAL)  # Dynamo logs each error that it raises
    while True:
        connection.send(None)
        seed = connection.recv()
        if seed is None:
            return
        program = program_for(seed)
        connection.send(Report(program.script()))
        verdict = judge(program.script(), device)
        connection.send(Report(program.script(), verdict.outcome, str(verdict)))
        if verdict.outcome is Outcome.DIFFERENT:
            _shrink(program, verdict, connection, device, time.monotonic() + shrinking_seconds)


def _shrink(program: Program, verdict: Verdict, connection: Connection, device: str, deadline: float) -> None:
    def fails(candidate: Program) -> bool:
        if time.monotonic() >= deadline:
            return False
        found = judge(candidate.script(), device)
        if found.outcome is not Outcome.DIFFERENT or found.symptoms.isdisjoint(verdict.symptoms):
            return False
        connection.send(Report(candidate.script(), found.outcome, str(found)))
        return True

    shrunk(program, fails)
