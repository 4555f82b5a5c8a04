"""Hands seeds to worker processes and counts their outcomes. A crash or a hang costs only its own seed."""

import multiprocessing
import multiprocessing.connection
import textwrap
import time
from collections import Counter, deque
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from .outcomes import Outcome, summary

REPORT_SECONDS = 30
HANG_SECONDS = 300
EXIT_SECONDS = 10


@dataclass(frozen=True)
class Settings:
    seeds: range
    device: str
    processes: int
    seconds: float
    shrinking_seconds: float
    failures: Path


@dataclass(frozen=True)
class Report:
    """A worker's latest word on its seed. It sends None to ask for the next."""

    script: str
    outcome: Outcome | None = None
    reason: str = ""


def _work(connection: Connection, device: str, shrinking_seconds: float) -> None:
    from .worker import serve  # only the workers load PyTorch

    serve(connection, device, shrinking_seconds)


class _Worker:
    def __init__(self, settings: Settings) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, far_end = context.Pipe()
        arguments = (far_end, settings.device, settings.shrinking_seconds)
        self.process = context.Process(target=_work, args=arguments, daemon=True)
        self.process.start()
        far_end.close()
        self.seed: int | None = None
        self.report: Report | None = None
        self.last_heard = time.monotonic()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()

    def release(self) -> None:
        """Lets an idle worker end by itself, so that it frees its semaphores."""
        self.connection.send(None)
        self.process.join(EXIT_SECONDS)


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._seeds = settings, deque(settings.seeds)
        self._workers: list[_Worker] = []
        self._totals: Counter[Outcome] = Counter()

    def run(self) -> Counter[Outcome]:
        """Prints the totals however the run ends. Programs that are cut short are not counted."""
        started = last_report = time.monotonic()
        try:
            while (self._seeds or self._workers) and time.monotonic() - started < self._settings.seconds:
                while len(self._workers) < min(self._settings.processes, len(self._seeds)):
                    self._workers.append(_Worker(self._settings))
                multiprocessing.connection.wait([worker.connection for worker in self._workers], timeout=1)
                for worker in list(self._workers):
                    self._attend(worker)
                if time.monotonic() - last_report >= REPORT_SECONDS:
                    last_report = time.monotonic()
                    print(f"{last_report - started:.0f} s: {summary(self._totals)}", flush=True)
        finally:
            for worker in list(self._workers):
                self._dismiss(worker)
            print(f"in all: {summary(self._totals)}, in {time.monotonic() - started:.0f} s", flush=True)
        return self._totals

    def _attend(self, worker: _Worker) -> None:
        if not worker.connection.poll():
            if time.monotonic() - worker.last_heard > HANG_SECONDS:
                self._lose(worker, f"no answer in {HANG_SECONDS} s")
            return
        try:
            report = worker.connection.recv()
        except (EOFError, ConnectionError):
            worker.process.join(EXIT_SECONDS)
            self._lose(worker, f"exit code {worker.process.exitcode}")
            return
        worker.last_heard = time.monotonic()
        if report is not None:
            worker.report = report
        elif self._seeds:
            self._count(worker)
            worker.seed, worker.report = self._seeds.popleft(), None
            worker.connection.send(worker.seed)
        else:
            worker.release()
            self._dismiss(worker)

    def _lose(self, worker: _Worker, reason: str) -> None:
        if worker.report is None:
            raise RuntimeError(f"a worker ended before it had a program (seed {worker.seed}): {reason}")
        if worker.report.outcome is None:
            worker.report = Report(worker.report.script, Outcome.DIFFERENT, reason)
        self._dismiss(worker)

    def _dismiss(self, worker: _Worker) -> None:
        worker.stop()
        self._workers.remove(worker)
        self._count(worker)

    def _count(self, worker: _Worker) -> None:
        report = worker.report
        if report is None or report.outcome is None:
            return
        self._totals[report.outcome] += 1
        if report.outcome is Outcome.DIFFERENT:
            reason = report.reason[:400]
            self._settings.failures.mkdir(parents=True, exist_ok=True)
            path = self._settings.failures / f"program_{worker.seed}.py"
            comment = textwrap.fill(reason, 110, initial_indent="# ", subsequent_indent="# ")
            path.write_text(f"{comment}\n{report.script}", encoding="utf-8")
            print(f"{path}: {reason}", flush=True)
