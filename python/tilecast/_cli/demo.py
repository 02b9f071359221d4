"""`tilecast demo`: the whole tool on one model, with nothing to download."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tilecast
from tilecast._cli.summary import print_summary
from tilecast._cli.terminal import print_line
from tilecast._compile import NARROW_PRECISIONS
from tilecast._demo.data import TOLERANCES, relative_error, seeded_images
from tilecast._parallel import Parallel


@contextmanager
def _step(done: str) -> Iterator[None]:
    start_s = time.perf_counter()
    yield
    print_line(f"{done} in {time.perf_counter() - start_s:.2f} s")


def run_demo(
    trace: Path,
    target: tilecast.Target,
    precision: str | None = None,
    devices: int = 1,
    parallel: Parallel | None = None,
) -> None:
    from tilecast._demo.resnet import build_resnet50  # loads onnx, which other commands can do without

    images = seeded_images(2, seed=0)
    with _step("Built a ResNet-50 with seeded weights, and computed its reference in NumPy,"):
        model, (expected, of_other_image) = build_resnet50(images)
    with _step(f"Compiled it for {target.name}"):
        calibration = images[:, None] if precision in NARROW_PRECISIONS else None
        executable = tilecast.compile(
            model, target, precision=precision, calibration=calibration, devices=devices, parallel=parallel
        )
    runtime = tilecast.Runtime(executable)
    with _step("Ran it on the simulated chip"), runtime.profile() as profile:
        (logits,) = runtime.run(images[:1])

    error, tolerance = relative_error(logits[0], expected), TOLERANCES[executable.precision]
    if not error <= tolerance:
        raise tilecast.InternalError(
            f"the output is {error:.1e} from the reference, beyond the limit of {tolerance:.0e}"
        )
    print_line(
        f"The output matches the reference: relative error {error:.1e} "
        f"(limit {tolerance:.0e}; against another image's reference, {relative_error(logits[0], of_other_image):.1e})",
        "green",
    )
    print_line()
    print_summary(profile.summary(), profile.findings())
    profile.save_trace(trace)
    print_line()
    print_line(f"Wrote {trace}. Open it at https://ui.perfetto.dev")
