"""Runs a sweep's points on a Dask cluster. The model's files travel with the tasks, so no disk need be shared."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilecast import _core
from tilecast._errors import Error, InputError
from tilecast._extras import needs_extra
from tilecast._sweep.points import Outcome, Point, measure
from tilecast._sweep.subject import Subject

_CONNECT_TIMEOUT_S = 10


def _measure_copy(subject: Subject, files: Mapping[str, bytes], point: Point, version: str) -> Outcome:
    if version != _core.version:
        return Outcome(error=f"a worker has Tilecast {_core.version}; install {version} there")
    with tempfile.TemporaryDirectory(prefix="tilecast-") as folder:
        for name, contents in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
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


def run_on_cluster(
    subject: Subject, points: Sequence[Point], address: str, tell: Callable[[str], None]
) -> Iterator[tuple[Point, Outcome]]:
    logging.disable()  # Dask logs a traceback for each failure that is reported here in one line
    with _connect(address) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if not client.nthreads():
            tell(f"Waiting for a worker. Start one with: dask worker {address}")
        # As a task, and not scattered, the files stay with the scheduler, and so outlive any worker.
        contents = [(name, (subject.folder / name).read_bytes()) for name in subject.files]
        files = client.submit(dict, contents, pure=False)
        futures = {
            client.submit(_measure_copy, subject, files, point, _core.version, pure=False): point for point in points
        }
        try:
            for future in _dask().as_completed(futures, loop=client.loop):
                yield futures[future], _outcome(future)
        except (CancelledError, ConnectionError):
            raise Error(
                f"the scheduler at {address} went away or dropped the sweep; run the command again to resume"
            ) from None
