"""Which arrays a call accepts, and what it says about the rest."""

import ml_dtypes
import numpy as np
import pytest

import tilecast
from small_models import Builder

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ROWS = np.array([3, 0])
TABLE = np.arange(12, dtype=np.float32).reshape(4, 3) * 10


def runtime_for(index_type):
    net = Builder()
    x, rows = net.input("x", X.shape), net.input("rows", ROWS.shape, index_type)
    return tilecast.Runtime(
        tilecast.compile(net.model(net.op("Add", x, net.op("Gather", TABLE, rows))), precision="f32")
    )


@pytest.fixture(scope="module")
def runtime():
    return runtime_for(np.int64)


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param((X, ROWS), id="positional"),
        pytest.param(({"rows": ROWS, "x": X},), id="dict"),
        pytest.param((np.asfortranarray(X), np.array([0, 1, 3])[::-2]), id="strided"),
        pytest.param((X.astype(">f4"), ROWS.astype(">i8")), id="big-endian"),
        pytest.param((X.astype(np.float64), ROWS.astype(np.int32)), id="float64 and int32"),
        pytest.param((X.astype(ml_dtypes.bfloat16), ROWS.astype(np.uint64)), id="bfloat16 and uint64"),
        pytest.param((np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3), ROWS), id="unaligned"),
        pytest.param((X.tolist(), ROWS.tolist()), id="lists"),
    ],
)
def test_accepted_inputs(runtime, arguments):
    for outputs in (runtime.run(*arguments), runtime.submit(*arguments).result()):
        np.testing.assert_array_equal(outputs[0], X + TABLE[ROWS], strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"x": X, "row": ROWS},), r"no input named 'row'.*'x' \(float32 \[2, 3\]\), 'rows' \(int64 \[2\]\)"),
        (({"x": X},), r"no value was given for input 'rows'"),
        ((X,), r"got 1 input.*'x'.*'rows'"),
        ((X.T, ROWS), r"'x' has shape \[3, 2\].*\[2, 3\]"),
        ((X.astype(np.int32), ROWS), r"'x' has type int32.*float32"),
        ((X, ROWS.astype(np.float32)), r"'rows' has type float32.*int64"),
        ((X.astype(np.complex64), ROWS), r"'x' has type complex64"),
        ((None, ROWS), r"'x' has type NoneType"),
        (([[1.0], [1.0, 2.0]], ROWS), r"'x'.*must be an array"),
        ((np.full((2, 3), 1e300), ROWS), r"'x' holds 1e\+300.*float32"),
        ((X, np.array([2**63, 0], np.uint64)), r"'rows' holds 9223372036854775808.*int64"),
    ],
)
def test_refused_inputs(runtime, arguments, message):
    for call in (runtime.run, runtime.submit):
        with pytest.raises(tilecast.InputError, match=message):
            call(*arguments)


def test_integers_narrow_only_when_they_fit():
    runtime = runtime_for(np.int32)
    np.testing.assert_array_equal(runtime.run(X, ROWS)[0], X + TABLE[ROWS])
    with pytest.raises(tilecast.InputError, match=r"4294967296.*int32"):
        runtime.run(X, np.array([2**32, 0]))


def test_an_index_out_of_range_traps_and_the_runtime_lives_on(runtime):
    with pytest.raises(tilecast.RunError):
        runtime.run(X, np.array([4, 0]))
    assert isinstance(runtime.submit(X, np.array([0, -5])).exception(), tilecast.RunError)
    np.testing.assert_array_equal(runtime.run(X, ROWS)[0], X + TABLE[ROWS])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_ports_keep_the_models_own_type(dtype):
    net = Builder()
    executable = tilecast.compile(net.model(net.op("Neg", net.input("x", X.shape, dtype), name="y")))
    ports = [(port.name, port.shape, port.dtype) for port in executable.inputs + executable.outputs]
    assert ports == [("x", (2, 3), dtype), ("y", (2, 3), dtype)]
    (y,) = tilecast.Runtime(executable).run(X.astype(dtype))
    assert y.dtype == dtype
    np.testing.assert_array_equal(y.astype(np.float32), -X)
