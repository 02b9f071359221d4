"""The one thread that steps the serving engine. For filler, it holds each event until its simulated time has come."""

import math
import queue
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tilecast import _core

_LATE_S = 0.25
_WARNING_GAP_S = 30
_COUNTERS = ("steps", "preemptions", "prefix_queried_tokens", "prefix_hit_tokens")


class Made(NamedTuple):
    token: int
    since_arrival_s: float  # simulated
    finish: str | None


@dataclass(eq=False)
class Order:
    """`tell` is called on the driver's thread: with None once the order is taken, then with each token; or an error."""

    prompt: list[int]
    max_new_tokens: int
    options: _core.GenerateOptions
    received_at: float  # by time.monotonic
    tell: Callable[[Made | Exception | None], None]
    id: int | None = None
    arrival_s: float = 0


class Driver:
    """Any thread may call it, and read `counts` and `lag_s`."""

    def __init__(self, new_engine: Callable[[], _core.Engine], *, is_paced: bool) -> None:
        """An engine may have run before. Its clock and its counters then count from where they stand."""
        self._new_engine, self._is_paced = new_engine, is_paced
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._warned_at = -math.inf
        self._restart()
        self._thread = threading.Thread(target=self._run, name="tilecast-engine", daemon=True)
        self._thread.start()

    def add(self, order: Order) -> None:
        self._inbox.put(partial(self._add, order))

    def cancel(self, order: Order) -> None:
        self._inbox.put(partial(self._cancel, order))

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _restart(self) -> None:
        self._engine = self._new_engine()
        self._orders: dict[int, Order] = {}
        self._started_at = time.monotonic() - self._engine.now_s
        self._counts_before = self._engine.counts()
        self.counts = self._counts()
        self.lag_s = 0.0

    def _counts(self) -> dict[str, int]:
        counts = self._engine.counts()
        return counts | {name: counts[name] - self._counts_before[name] for name in _COUNTERS}

    def _run(self) -> None:
        while (act := self._next_act()) is not None:
            try:
                act()
            except Exception as error:  # the chip trapped, say; the engine's state is then unknown
                for order in self._orders.values():
                    order.tell(error)
                self._restart()
            self.counts = self._counts()

    def _next_act(self) -> Callable[[], None] | None:
        if (next_s := self._engine.next_s) is None:
            self.lag_s = 0
            return self._inbox.get()
        wait_s = self._started_at + next_s - time.monotonic() if self._is_paced else 0
        with suppress(queue.Empty):
            return self._inbox.get(timeout=max(wait_s, 0))
        return self._step

    def _add(self, order: Order) -> None:
        order.arrival_s = max(self._engine.now_s, order.received_at - self._started_at if self._is_paced else 0)
        try:
            order.id = self._engine.add(order.prompt, order.max_new_tokens, order.options, order.arrival_s)
        except Exception as error:
            order.tell(error)
        else:
            self._orders[order.id] = order
            order.tell(None)

    def _cancel(self, order: Order) -> None:
        if order.id is not None and self._orders.get(order.id) is order:
            self._engine.cancel(order.id)
            del self._orders[order.id]

    def _step(self) -> None:
        for id_, token, time_s, finish in self._engine.step():
            order = self._orders.pop(id_) if finish else self._orders[id_]
            order.tell(Made(token, time_s - order.arrival_s, finish))
            if self._is_paced:
                self._note_lag(time_s)

    def _note_lag(self, time_s: float) -> None:
        now = time.monotonic()
        self.lag_s = max(now - self._started_at - time_s, 0)
        if self.lag_s > _LATE_S and now > self._warned_at + _WARNING_GAP_S:
            self._warned_at = now
            warnings.warn(
                f"this machine cannot keep up with the simulated pace: tokens are {self.lag_s:.2f} s late, so clients "
                "measure too much. The simulated times in each response hold; or use `tilecast simulate`",
                stacklevel=1,
            )
