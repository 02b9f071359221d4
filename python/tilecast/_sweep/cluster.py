"""Runs a sweep's points on a Dask cluster. The model's files travel with the tasks, so no disk need be shared."""

import logging
import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tilecast import _core
from tilecast._errors import Error, InputError
from tilecast._extras import needs_extra
from tilecast._sweep.points import Outcome
from tilecast._sweep.subject import Subject
from tilecast._sweep.workers import Measure, Run

_CONNECT_TIMEOUT_S = 10


def _measure_copy(
    subject: Subject, files: Mapping[str, bytes], pickled_measure: bytes, point: Any, version: str
) -> Outcome:
    if version != _core.version:
        return Outcome(error=f"a worker has Tilecast {_core.version}; install {version} there")
    with tempfile.TemporaryDirectory(prefix="tilecast-") as folder:
        for name, contents in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
        measure: Measure = pickle.loads(pickled_measure)
        return measure(replace(subject, folder=Path(folder)), point)


def _dask() -> Any:
    with needs_extra("cluster", "--scheduler"):
        import distributed
    return distributed


def _connect(address: str) -> Any:
    try:
        return _dask().Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address} ({error}); give the address that `dask scheduler` prints"
        ) from None


def _outcome(future: Any) -> Outcome:
    try:
        outcome: Outcome = future.result()
    except (CancelledError, ConnectionError):
        raise
    except _dask().KilledWorker:
        return Outcome(error="every worker that tried it died, perhaps for lack of memory")
    except Exception as error:
        return Outcome(error=f"a worker could not run it: {type(error).__name__}: {error}")
    return outcome


@contextmanager
def cluster_workers(subject: Subject, measure: Measure, address: str, tell: Callable[[str], None]) -> Iterator[Run]:
    """It connects when there is first something to run."""

    @cache
    def connected() -> tuple[Any, Any, Any]:
        logging.disable()  # Dask logs a traceback for each failure that is reported here in one line
        client = stack.enter_context(_connect(address))
        if not client.nthreads():
            tell(f"Waiting for a worker. Start one with: dask worker {address}")
        # As tasks, and not scattered, these stay with the scheduler, and so outlive any worker.
        contents = [(name, (subject.folder / name).read_bytes()) for name in subject.files]
        return client, *(
            client.submit(*task, pure=False) for task in ((dict, contents), (bytes, pickle.dumps(measure)))
        )

    def run(points: Sequence[Any]) -> Iterator[tuple[Any, Outcome]]:
        if not points:
            return
        client, *shared = connected()
        futures = {
            client.submit(_measure_copy, subject, *shared, each, _core.version, pure=False): each for each in points
        }
        try:
            for future in _dask().as_completed(futures, loop=client.loop):
                yield futures[future], _outcome(future)
        except (CancelledError, ConnectionError):
            raise Error(
                f"the scheduler at {address} went away or dropped the sweep; run the command again to resume"
            ) from None

    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", "Sending large graph")
        yield run
