"""Futures for the calls in a runtime's queue, which the interpreter's exit cancels rather than waits for."""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from tilecast import _core
from tilecast._errors import InputError

_T = TypeVar("_T")
Run = Callable[[int, list[Any], Callable[[], None]], list[Any]]  # as `_core.Runtime.run`
_exiting = threading.Event()
_this_thread = threading.local()


@atexit.register
def _stop_calls() -> None:
    """The queues' threads must leave Python before it is torn down."""
    _exiting.set()
    _core.wait_for_call_threads()


def raise_if_exiting() -> None:
    """Long calls poll this, so that one left running in a queue does not hold up the interpreter's exit."""
    if _exiting.is_set() and getattr(_this_thread, "serves_queue", False):
        raise CancelledError


class _CallFuture(Future[_T]):
    """In a forked child, a wait for a call that the parent has still to make would never end."""

    def __init__(self) -> None:
        super().__init__()
        self._process = os.getpid()

    def _check_process(self) -> None:
        if self._process != os.getpid() and not self.done():
            raise InputError("this call was submitted before the process forked, and runs only in the parent")

    def result(self, timeout: float | None = None) -> _T:
        self._check_process()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._check_process()
        return super().exception(timeout)


def submit(runtime: _core.Runtime, call: Callable[[Run], _T]) -> Future[_T]:
    future: Future[_T] = _CallFuture()
    future.add_done_callback(lambda _: _core.end_job_early())

    def settle(run: Run) -> None:
        _this_thread.serves_queue = True
        if _exiting.is_set():
            future.cancel()
        if not future.set_running_or_notify_cancel():
            return
        try:
            result = call(run)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    if _exiting.is_set():
        future.cancel()
    else:
        runtime.submit(settle)
    return future
