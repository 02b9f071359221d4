"""Runs a sweep's points in processes on this machine."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from tilecast._sweep.points import Outcome
from tilecast._sweep.subject import Subject
from tilecast._sweep.workers import Measure, Run

_TRIES = 2


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(connection: Connection, subject: Subject, measure: Measure) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(measure(subject, connection.recv()))


class _Worker:
    """Not of a ProcessPoolExecutor, where one process that dies fails the tasks of all."""

    def __init__(self, subject: Subject, measure: Measure) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, subject, measure), daemon=True)
        self._process.start()
        theirs.close()

    def begin(self, point: Any, tries: int) -> None:
        self.point, self.tries = point, tries + 1
        with suppress(ConnectionError):  # its death shows when its answer is read
            self.connection.send(point)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


@contextmanager
def local_workers(subject: Subject, measure: Measure, jobs: int) -> Iterator[Run]:
    idle: list[_Worker] = []
    busy: list[_Worker] = []

    def run(points: Sequence[Any]) -> Iterator[tuple[Any, Outcome]]:
        waiting = deque((point, 0) for point in points)
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else _Worker(subject, measure))
                busy[-1].begin(*waiting.popleft())
            ready = wait([worker.connection for worker in busy])
            worker = next(worker for worker in busy if worker.connection in ready)
            busy.remove(worker)
            try:
                outcome = worker.connection.recv()
                idle.append(worker)
            except (EOFError, ConnectionError):
                worker.stop()
                if worker.tries < _TRIES:
                    waiting.append((worker.point, worker.tries))
                    continue
                outcome = Outcome(error="its process died, perhaps for lack of memory; try a smaller --jobs")
            yield worker.point, outcome

    try:
        yield run
    finally:
        for worker in idle + busy:
            worker.stop()
