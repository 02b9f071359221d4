"""Where points are measured: in local processes, or on a Dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tilecast._arguments import checked_integer
from tilecast._errors import InputError
from tilecast._sweep.points import Outcome
from tilecast._sweep.subject import Subject

Measure = Callable[[Subject, Any], Outcome]  # is pickled, and sent to each worker once
Run = Callable[[Sequence[Any]], Iterator[tuple[Any, Outcome]]]  # gives each point as it ends; may be called again


def check_workers(jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None and checked_integer("--jobs", jobs, 1) and scheduler is not None:
        raise InputError("--jobs counts local processes, and cannot go with --scheduler; drop one of them")


def open_workers(
    subject: Subject, measure: Measure, jobs: int | None, scheduler: str | None, tell: Callable[[str], None]
) -> AbstractContextManager[Run]:
    from tilecast._sweep.cluster import cluster_workers
    from tilecast._sweep.processes import local_workers

    if scheduler is None:
        return local_workers(subject, measure, jobs or len(os.sched_getaffinity(0)))
    return cluster_workers(subject, measure, scheduler, tell)
