"""Runs submitted calls one at a time, in order, on a background thread.

A ThreadPoolExecutor would finish its whole queue before the interpreter exits, even after Ctrl-C.
"""

import atexit
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Generic, TypeVar

_T = TypeVar("_T")
_exiting = threading.Event()


class _Worker(threading.Thread):
    """A thread that must leave the extension before the interpreter is torn down."""


@atexit.register
def _stop_workers() -> None:
    _exiting.set()
    for thread in threading.enumerate():
        if isinstance(thread, _Worker):
            thread.join()


def raise_if_exiting() -> None:
    """Long calls poll this, so that one left running does not hold up the interpreter's exit."""
    if _exiting.is_set() and isinstance(threading.current_thread(), _Worker):
        raise CancelledError


class CallQueue(Generic[_T]):
    """Its thread exists only while there is work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: deque[tuple[Future[_T], Callable[[], _T]]] = deque()  # the first is the one that is running
        self._worker: _Worker | None = None

    def submit(self, call: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        with self._lock:
            self._calls.append((future, call))
            if self._worker is None:
                self._worker = _Worker(target=self._work, name="tilecast", daemon=True)
                self._worker.start()
        return future

    def wait(self) -> None:
        """Returns once every call submitted so far has ended; at once in a future's callback, which would deadlock."""
        with self._lock:
            if not self._calls or threading.current_thread() is self._worker:
                return
            last, _ = self._calls[-1]
        wait([last])

    def _work(self) -> None:
        while True:
            _settle(*self._calls[0])
            with self._lock:
                self._calls.popleft()
                if not self._calls:
                    self._worker = None
                    return


def _settle(future: Future[_T], call: Callable[[], _T]) -> None:
    if _exiting.is_set():
        future.cancel()
    if not future.set_running_or_notify_cancel():
        return
    try:
        result = call()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)
