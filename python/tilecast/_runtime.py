"""Calls an executable on the simulated chip."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

from numpy.typing import ArrayLike, NDArray

from tilecast import _core
from tilecast._arguments import checked_integer
from tilecast._executable import Executable, core_of
from tilecast._futures import Run, raise_if_exiting, submit
from tilecast._inputs import Binder, has_tensor
from tilecast._profile import Profile, recording
from tilecast._tensors import tensor_of

Arrays = list[NDArray[Any]]
_MAX_THREADS = 1024


class Runtime:
    """Runs an executable's commands on the simulated chip. Any thread may call it; calls take turns.

    Each Runtime has its own copy of the state, which all entries share.

    Args:
        executable: From `tilecast.compile` or `tilecast.load`.
        threads: How many threads compute values; by default, one per core. Results do not depend on it.
        shuffle_seed: Runs commands in a random order that their waits allow, on SRAM filled with NaN.
    """

    def __init__(self, executable: Executable, threads: int | None = None, shuffle_seed: int | None = None) -> None:
        self._binder = Binder(core_of(executable))
        self._core = _core.Runtime(
            core_of(executable),
            0 if threads is None else checked_integer("threads", threads, 1, _MAX_THREADS),
            None if shuffle_seed is None else checked_integer("shuffle_seed", shuffle_seed, 0, 2**64 - 1),
        )

    def run(self, *inputs: ArrayLike | Mapping[str, ArrayLike], entry: str | None = None) -> Arrays:
        """Takes one dict by name, or arrays in order. Returns the outputs in the model's order.

        `entry` is one of the executable's entries, by default the first. The inputs' shapes choose among its buckets.
        If an input is a `torch.Tensor`, so are the outputs.
        """
        return self._call(entry, inputs, copy=False)(self._core.run)

    def submit(self, *inputs: ArrayLike | Mapping[str, ArrayLike], entry: str | None = None) -> Future[Arrays]:
        """Like `run`, but returns at once. The inputs are checked and copied first, and calls run in order."""
        return submit(self._core, self._call(entry, inputs, copy=True))

    def reset(self) -> None:
        """Puts the state back as it was when the model was compiled. It waits for the calls that were submitted."""
        self._core.reset()

    def profile(self, in_flight: int | None = None) -> AbstractContextManager[Profile]:
        """Times the calls made inside the `with` block, whose end waits for those that were submitted.

        They are timed `in_flight` at a time: by default 2 if any was submitted, and otherwise 1.
        """
        return recording(self._core, in_flight)

    def _call(self, entry: str | None, inputs: Sequence[object], *, copy: bool) -> Callable[[Run], Arrays]:
        bucket, arrays = self._binder.bind(entry, inputs, copy=copy)
        convert = tensor_of if has_tensor(inputs) else lambda array: array
        return lambda run: list(map(convert, run(bucket, arrays, raise_if_exiting)))
