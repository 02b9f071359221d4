"""Calls an executable on the simulated chip."""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, cast

from numpy.typing import ArrayLike, NDArray

from tilecast import _core
from tilecast._arguments import checked_integer
from tilecast._call_queue import CallQueue, raise_if_exiting
from tilecast._errors import InputError
from tilecast._executable import MAIN_ENTRY, Executable, core_of
from tilecast._inputs import bind_inputs, has_tensor
from tilecast._profile import Profile
from tilecast._tensors import tensor_of

Arrays = list[NDArray[Any]]
_MAX_THREADS = 1024
_SUBMITTED_IN_FLIGHT = 2


class _Recording:
    """The calls made inside one `Runtime.profile` block."""

    def __init__(self, executable: _core.Executable, in_flight: int | None) -> None:
        self._executable = executable
        self._in_flight = in_flight
        self._calls: list[_core.RecordedCall] = []
        self._any_submitted = False
        self._timed: tuple[int, _core.Profile] | None = None

    def add(self, call: _core.RecordedCall, *, submitted: bool) -> None:
        self._any_submitted |= submitted
        self._calls.append(call)

    def timing(self) -> _core.Profile:
        calls = list(self._calls)
        if not calls:
            raise InputError("this profile holds no call; use runtime.run or runtime.submit inside its `with` block")
        if self._timed is None or self._timed[0] != len(calls):
            # How many were pending at once depends on this machine's speed, and simulated time must not.
            in_flight = self._in_flight or (_SUBMITTED_IN_FLIGHT if self._any_submitted else 1)
            self._timed = len(calls), _core.time_recorded_calls(self._executable, calls, in_flight)
        return self._timed[1]


class Runtime:
    """Runs an executable's commands on the simulated chip. Any thread may call it; calls take turns.

    Args:
        executable: From `tilecast.compile` or `tilecast.load`.
        threads: How many threads compute values; by default, one per core. Results do not depend on it.
        shuffle_seed: Runs commands in a random order that their waits allow, on SRAM filled with NaN.
    """

    def __init__(self, executable: Executable, threads: int | None = None, shuffle_seed: int | None = None) -> None:
        self._executable = core_of(executable)
        self._core = _core.Runtime(
            self._executable,
            0 if threads is None else checked_integer("threads", threads, 1, _MAX_THREADS),
            None if shuffle_seed is None else checked_integer("shuffle_seed", shuffle_seed, 0, 2**64 - 1),
        )
        self._ports = executable.inputs
        self._turn = threading.Lock()
        self._queue: CallQueue[Arrays] = CallQueue()
        self._recordings: list[_Recording] = []

    def run(self, *inputs: ArrayLike | Mapping[str, ArrayLike]) -> Arrays:
        """Takes one dict by name, or arrays in order. Returns the outputs in the model's order.

        If an input is a `torch.Tensor`, so are the outputs.
        """
        arrays = bind_inputs(self._ports, inputs, copy=False)
        self._queue.wait()
        return self._call(arrays, list(self._recordings), submitted=False, as_tensors=has_tensor(inputs))

    def submit(self, *inputs: ArrayLike | Mapping[str, ArrayLike]) -> Future[Arrays]:
        """Like `run`, but returns at once. The inputs are checked and copied first, and calls run in order."""
        arrays = bind_inputs(self._ports, inputs, copy=True)
        recordings, as_tensors = list(self._recordings), has_tensor(inputs)
        return self._queue.submit(lambda: self._call(arrays, recordings, submitted=True, as_tensors=as_tensors))

    @contextmanager
    def profile(self, in_flight: int | None = None) -> Iterator[Profile]:
        """Times the calls made inside the `with` block, whose end waits for those that were submitted.

        They are timed `in_flight` at a time: by default 2 if any was submitted, and otherwise 1.
        """
        limit = None if in_flight is None else checked_integer("in_flight", in_flight, 1)
        recording = _Recording(self._executable, limit)
        self._recordings.append(recording)
        try:
            yield Profile(recording.timing)
        finally:
            self._recordings.remove(recording)
        self._queue.wait()

    def _call(self, arrays: Arrays, recordings: list[_Recording], *, submitted: bool, as_tensors: bool) -> Arrays:
        # Waiting here rather than in the extension lets Ctrl-C through, and records calls in the order that they ran.
        with self._turn:
            outputs, call = self._core.run(MAIN_ENTRY, arrays, raise_if_exiting)
            for recording in recordings:
                recording.add(call, submitted=submitted)
        return [tensor_of(output) if as_tensors else output for output in cast("Arrays", outputs)]
