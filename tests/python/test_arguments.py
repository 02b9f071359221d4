"""A wrong argument to a public function is a tilecast.InputError that names it."""

import pytest

import small_models
import tilecast

MODEL = small_models.matmul()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: tilecast.compile(None), "path or an onnx.ModelProto"),
        (lambda _: tilecast.compile("a\0b"), "model must be a path"),
        (lambda _: tilecast.compile(MODEL, precision="fp16"), "'fp16'.*f16"),
        (lambda _: tilecast.compile(MODEL, devices=0), "devices must be at least 1"),
        (lambda _: tilecast.compile(MODEL, devices=2.0), "devices must be a whole number"),
        (lambda _: tilecast.compile(MODEL, devices=17), "16"),
        (lambda _: tilecast.compile(MODEL, shapes=(8, 48)), "shapes must map"),
        (lambda _: tilecast.compile(MODEL, dump=True), "dump must be a path"),
        (tilecast.Profile, r"tilecast\.profile"),
        (lambda _: tilecast.Executable("model.tcast"), r"tilecast\.load"),
        (lambda _: tilecast.load(None), "must be a path"),
        (lambda _: tilecast.verify("model.tcast"), r"Executable.*tilecast\.load"),
        (lambda _: tilecast.Runtime(MODEL), r"Executable.*tilecast\.compile"),
        (lambda executable: executable.save(""), "must be a path"),
        (lambda executable: tilecast.Runtime(executable, threads=0), "threads"),
        (lambda executable: tilecast.Runtime(executable, shuffle_seed=-1), "shuffle_seed"),
        (lambda executable: tilecast.profile(executable, calls=0), "calls"),
        (lambda executable: tilecast.profile(executable, calls=2**31 - 1), "calls"),
        (lambda executable: tilecast.profile(executable, in_flight="2"), "in_flight"),
    ],
)
def test_refused_arguments(call, message):
    executable = tilecast.compile(MODEL)
    with pytest.raises(tilecast.InputError, match=message):
        call(executable)
