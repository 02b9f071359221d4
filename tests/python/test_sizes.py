"""Sizes that depend on data, from ONNX: work along them, their bounds, branches, loops and time."""

import numpy as np
import pytest

import tilecast
from command_line import run_tilecast
from onnx_text import parse
from reference import reference_outputs
from tilecast._frontends.onnx import import_onnx

_RANDOM = np.random.default_rng(0)
_LISTS = {f"c{number}": [number] for number in (0, 1, 2, 3, 4, 9)} | {"back": [-1], "back3": [-3], "far": [-99]}


def normal(*shape):
    return _RANDOM.normal(size=shape).astype(np.float32)


def signal(tail, *, extent=12, channels=4, **constants):
    """`s` is the first n steps of x, whose other steps are not numbers."""
    return parse(
        f"""f (float[1,{channels},{extent}] x, int64[1] n) => (float[] y) {{
            s = Slice (x, c0, n, c2)
            {tail}
        }}""",
        opset=19,
        zero=np.array(0),
        one=np.array(1),
        two=np.array(2),
        **{name: np.array(numbers) for name, numbers in (_LISTS | constants).items()},
    )


def signals(*lengths, extent=12, channels=4):
    x = normal(1, channels, extent)
    return [{"x": np.where(np.arange(extent) < n, x, np.float32("nan")), "n": np.array([n])} for n in lengths]


def assert_as_reference(run, model, input_sets):
    for inputs, expected in zip(input_sets, reference_outputs(model, *input_sets), strict=True):
        for output, right in zip(run(list(inputs.values())), expected, strict=True):
            np.testing.assert_allclose(output, right, rtol=1e-3, atol=1e-4, strict=True)


def check(model, input_sets, target="atom", **options):
    executable = tilecast.compile(model, target, precision="f32", **options)
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable, shuffle_seed=1)
    assert_as_reference(lambda arrays: runtime.run(*arrays), model, input_sets)
    return executable


_TIME = "t = Transpose <perm = [2, 0, 1]> (s) \n"
_KEYS = "k = Transpose <perm = [0, 2, 1]> (s) \n scores = MatMul (k, s) \n"
_WORK = {
    "conv": ("y = Conv <pads = [2, 2], dilations = [2]> (s, w)", {"w": normal(3, 4, 3)}),
    "strided conv": ("y = Conv <pads = [1, 2], strides = [2]> (s, w)", {"w": normal(3, 4, 4)}),
    "transposed conv": ("y = ConvTranspose <pads = [1, 1], strides = [3]> (s, w)", {"w": normal(4, 2, 5)}),
    "max pool": ("y = MaxPool <kernel_shape = [3], pads = [1, 1], strides = [2]> (s)", {}),
    "average pool": ("y = AveragePool <kernel_shape = [3], pads = [1, 1]> (s)", {}),
    "softmax": ("y = Softmax (s)", {}),
    "log softmax": ("y = LogSoftmax (s)", {}),
    "instance norm": ("y = InstanceNormalization (s, w, w)", {"w": normal(4)}),
    "hardmax": ("y = Hardmax (s)", {}),
    "reversed start": (_TIME + "y = ReverseSequence (t, c3)", {}),
    "l2": ("y = ReduceL2 (s, c2)", {}),
    "last largest": ("i = ArgMax <axis = 2, select_last_index = 1> (s) \n y = Cast <to = 1> (i)", {}),
    "running sum": ("y = CumSum (s, two)", {}),
    "running sum backwards": ("y = CumSum <reverse = 1, exclusive = 1> (s, two)", {}),
    "product over it": ("k = Transpose <perm = [0, 2, 1]> (s) \n y = MatMul (s, k)", {}),
    "attention": (_KEYS + "p = Softmax (scores) \n y = MatMul (p, k)", {}),
    "two axes, flat": (_KEYS + "y = Reshape (scores, back)", {}),
    "two axes, summed": (_KEYS + "y = ReduceMean (scores, c1)", {}),
    "lstm": (
        _TIME + 'y = LSTM <hidden_size = 3, direction = "bidirectional"> (t, w, r)',
        {"w": normal(2, 12, 4), "r": normal(2, 12, 3)},
    ),
    "gru's end": (_TIME + "all, y = GRU <hidden_size = 3> (t, w, r)", {"w": normal(1, 9, 4), "r": normal(1, 9, 3)}),
    "from the end": ("y = Slice (s, back3, c9, c2)", {}),
    "to near the end": ("y = Slice (s, c1, back, c2, c2)", {}),
    "reversed": ("y = Slice (s, back, far, c2, back)", {}),
    "listed steps": ("y = Gather <axis = 2> (s, at)", {"at": [0, -1, 2]}),
    "padded": ("y = Pad (s, pads)", {"pads": [0, 0, 2, 0, 0, 3]}),
    "cropped": ("y = Pad (s, pads)", {"pads": [0, 0, -1, 0, 0, -1]}),
    "reflected": ('y = Pad <mode = "reflect"> (s, pads)', {"pads": [0, 0, 2, 0, 0, 2]}),
    "edge": ('y = Pad <mode = "edge"> (s, pads)', {"pads": [0, 0, 1, 0, 0, 3]}),
    "tiled": ("y = Tile (s, times)", {"times": [1, 1, 2]}),
    "flat": ("y = Reshape (s, back)", {}),
    "split": ("first, y = Split <axis = 2, num_outputs = 2> (s)", {}),
    "nearest": ('y = Resize <mode = "nearest"> (s, "", by)', {"by": np.float32([1, 1, 3])}),
    "linear": ('y = Resize <mode = "linear"> (s, "", by)', {"by": np.float32([1, 1, 2.5])}),
    "halved": ('y = Resize <mode = "linear"> (s, "", by)', {"by": np.float32([1, 1, 0.5])}),
    "to a size": (
        'y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (s, "", "", to)',
        {"to": [1, 4, 7]},
    ),
}


@pytest.mark.parametrize("name", _WORK)
def test_work_along_such_an_axis(name):
    """On a chip so slow that even this little work is compiled in tiers."""
    tail, constants = _WORK[name]
    model = signal(tail, **constants)
    assert_as_reference(import_onnx(model).interpret, model, signals(12, 7, 4, 3))
    slow = tilecast.target("atom", {"clock_ghz": 0.001, "engine.vector_lanes": 1, "engine.mac_sustained": 0.01})
    check(signal(tail, extent=48, **constants), signals(48, 25, 24, 12, 3, extent=48), slow)


@pytest.mark.parametrize("precision", ["dlf16", "f16", "bf16"])
def test_the_phases_of_a_constant_signal_are_numbers(precision):
    model = signal(
        """samples = Reshape (s, column)
        spectra = STFT (samples, two, window)
        real, imaginary = Split <axis = 3, num_outputs = 2> (spectra)
        slope = Div (imaginary, real)
        y = Atan (slope)""",
        channels=1,
        column=[1, -1, 1],
        window=np.ones(6, np.float32),
    )
    (phases,) = tilecast.Runtime(tilecast.compile(model, precision=precision)).run(
        np.ones((1, 1, 12), np.float32), np.array([8])
    )
    assert phases.shape == (1, 2, 4, 1)
    assert np.isfinite(phases).all()


def lengths_mask():
    return parse(
        """f (int64[3] lengths) => (bool[3,n] mask) {
            longest = ReduceMax <keepdims = 0> (lengths)
            [count] steps = Range (zero, longest, one)
            column = Unsqueeze (lengths, c1)
            mask = Less (steps, column)
        }""",
        zero=np.array(0),
        one=np.array(1),
        c1=np.array([1]),
    )


def test_a_missing_bound_is_named():
    with pytest.raises(tilecast.UnsupportedError, match=r"""'steps'.*'lengths'.*bounds=\{"steps": 512\}.*--bound"""):
        tilecast.compile(lengths_mask())


@pytest.mark.parametrize("name", ["steps", "count"])
def test_a_mask_as_long_as_the_longest(name):
    input_sets = [{"lengths": np.array(each)} for each in ([2, 5, 1], [8, 0, 3], [0, 0, 0], [1, 0, -4])]
    executable = check(lengths_mask(), input_sets, bounds={name: 8})
    assert executable.outputs[0].shape == (3, 8)
    with pytest.raises(tilecast.RunError, match=r"index 9 .*bound of 8"):
        tilecast.Runtime(executable).run(np.array([1, 9, 2]))


def test_a_bound_tightens_a_known_one():
    model = parse("f (float[100] x) => (int64[1,n] y) { [NonZero_3] y = NonZero (x) }")
    executable = check(model, [{"x": np.float32(np.arange(100) % 25 == 3)}], bounds={"NonZero_3": 4})
    assert executable.outputs[0].shape == (1, 4)
    with pytest.raises(tilecast.RunError, match="NonZero_3: size within its bound of 4"):
        tilecast.Runtime(executable).run(np.float32(np.arange(100) < 5))


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"steps": 8, "stpes": 8}, "stpes"),
        ({"steps": 0}, "at least 1|1 or more"),
        ({"steps": 2.5}, "steps"),
        ({"steps": 2**30}, "limit"),
        ([8], "must be a dict"),
    ],
)
def test_bad_bounds(bounds, message):
    with pytest.raises(tilecast.InputError, match=message):
        tilecast.compile(lengths_mask(), bounds=bounds)


def test_the_flag_and_the_assumption(tmp_path):
    (tmp_path / "mask.onnx").write_bytes(lengths_mask().SerializeToString())
    run_tilecast("compile", "mask.onnx", "--bound", "steps=40", "-o", "mask.tcast", cwd=tmp_path)
    (assumption,) = tilecast.profile(tilecast.load(tmp_path / "mask.tcast")).summary()["assumptions"]
    assert "'count' (at most 40)" in assumption


def test_a_bound_follows_from_a_clip():
    model = parse(
        """f (float[1] x) => (float[n] y) {
            clipped = Clip (x, least, most)
            doubled = Add (clipped, clipped)
            size = Cast <to = 7> (doubled)
            y = ConstantOfShape (size)
        }""",
        least=np.array(0, np.float32),
        most=np.array(10, np.float32),
    )
    assert check(model, [{"x": np.float32([x])} for x in (-3, 2.6, 99)]).outputs[0].shape == (20,)


def test_sizes_cross_a_branch():
    model = signal(
        """is_short = Less (n, c4)
        joined = If (is_short) <
            then_branch = a () => (float[] twice) { twice = Concat <axis = 2> (s, s) },
            else_branch = b () => (float[] part) { part = Slice (x, c0, c3, c2) }
        >
        y = Softmax (joined)"""
    )
    check(model, signals(1, 2, 3, 12))


_LOOPS = {
    "carried": ("three", "next = Add (before, s)"),
    "shrinking": ("three", "next = Slice (before, c1, c9, c2)"),
    "growing": ("trips", "next = Concat <axis = 2> (s, before)"),
    "appended": ("trips", "row = Mul (s, s) \n next = Concat <axis = 0> (before, row)"),
}


@pytest.mark.parametrize("name", _LOOPS)
def test_sizes_cross_a_loop(name):
    trips, step = _LOOPS[name]
    model = signal(
        f"""few = Min (n, c3)
        trips = Squeeze (few)
        y = Loop ({trips}, "", s) <body = g (int64 trip, bool again, float[] before) => (bool more, float[] next) {{
            more = Identity (again)
            {step}
        }}>""".replace("y = Loop", "all = Loop")
        + "\n y = ReduceSum (all, c0)",
        three=3,
    )
    check(model, signals(12, 5, 2))


def test_a_loop_appends_as_many_rows_as_there_are():
    model = signal(
        """size = Shape <start = 2> (s)
        trips = Squeeze (size)
        y = Loop (trips, "", none) <body = g (int64 trip, bool again, float[] before) => (bool more, float[] next) {
            more = Identity (again)
            row = Gather <axis = 2> (s, trip)
            next = Concat <axis = 0> (before, row)
        }>""",
        none=np.zeros((0, 4), np.float32),
    )
    assert check(model, signals(12, 5, 0)).outputs[0].shape == (12, 4)


def test_a_stacking_loop_takes_a_bound():
    model = parse(
        """f (float x) => (float[n] y) {
            [halve] last, y = Loop ("", yes, x) <body = g (int64 i, bool c, float a) => (bool more, float b, float r) {
                b = Mul (a, half)
                more = Greater (b, half)
                r = Identity (b)
            }>
        }""",
        yes=np.array(True),
        half=np.array(0.5, np.float32),
    )
    with pytest.raises(tilecast.UnsupportedError, match="bounds="):
        tilecast.compile(model)
    executable = check(model, [{"x": np.array(x, np.float32)} for x in (1, 5, 8)], bounds={"halve": 4})
    with pytest.raises(tilecast.RunError):
        tilecast.Runtime(executable).run(np.array(16, np.float32))


def decoding(rows, *, reads_all=False, limit=""):
    """Appends to a prompt of 20 rows, and to a log of none, for n trips."""
    return parse(
        f"""f (float[20] prompt, int64 n, int64 most) => (float[] tokens, float[] log) {{
            [decode] tokens, log = Loop ({limit or '""'}, yes, prompt, none) <
                body = g (int64 trip, bool c, float[] old, float[] lines) => (bool more, float[] new, float[] longer) {{
                    count = Add (trip, one)
                    more = Less (count, n)
                    last = {"ReduceMax (old)" if reads_all else "Cast <to = 1> (count)"}
                    added = Add (last, steps)
                    new = Concat <axis = 0> (old, added)
                    longer = Concat <axis = 0> (lines, added, added)
                }}
            >
        }}""",
        yes=np.array(True),
        one=np.array(1),
        none=np.zeros(0, np.float32),
        steps=np.arange(1, rows + 1, dtype=np.float32),
    )


def decoded(*trips):
    return [{"prompt": normal(20), "n": np.array(n), "most": np.array(1000)} for n in trips]


@pytest.mark.parametrize("limit", ["", "most"])
@pytest.mark.parametrize("reads_all", [False, True])
@pytest.mark.parametrize("rows", [1, 4])
def test_a_loops_name_bounds_only_its_trips(rows, reads_all, limit):
    model = decoding(rows, reads_all=reads_all, limit=limit)
    with pytest.raises(tilecast.UnsupportedError, match=r'bounds=\{"decode": 512\}'):
        tilecast.compile(model)
    executable = check(model, decoded(1, 4, 16), bounds={"decode": 16})
    assert [port.shape for port in executable.outputs] == [(20 + 16 * rows,), (32 * rows,)]
    with pytest.raises(tilecast.RunError, match="bound of 16"):
        tilecast.Runtime(executable).run(*decoded(17))


@pytest.mark.parametrize("reads_all", [False, True])
@pytest.mark.parametrize("others", [{"decode": 16}, {"log": 128}])
def test_a_loops_result_bounds_only_its_own_rows(reads_all, others):
    executable = check(decoding(4, reads_all=reads_all), decoded(1, 5), bounds={"tokens": 40} | others)
    assert [port.shape for port in executable.outputs] == [(40,), (128,)]
    with pytest.raises(tilecast.RunError, match="bound of 40"):
        tilecast.Runtime(executable).run(*decoded(6))


@pytest.mark.parametrize(
    "tail",
    [
        """size = Shape <start = 2> (s)
        rest = Sub (size, c2)
        few = Min (rest, c9)
        many = Sub (size, few)
        sizes = Concat <axis = 0> (few, many)
        [both] a, b = Split <axis = 2> (s, sizes)""",
        """is_long = Greater (n, c4)
        [both] a, b = If (is_long) <
            then_branch = p () => (float[] a1, float[] b1) { a1 = Slice (s, c0, c9, c2) b1 = Neg (s) },
            else_branch = q () => (float[] a2, float[] b2) { a2 = Abs (s) b2 = Abs (s) }
        >""",
    ],
    ids=["Split", "If"],
)
def test_each_result_has_its_own_bound(tail):
    model = signal(tail + "\ny = Concat <axis = 2> (a, b)", extent=600)
    check(model, signals(4, 400, extent=600), bounds={"a": 9, "b": 500})
    for bounds, message in [({"a": 8, "b": 500}, "bound of 8"), ({"b": 300}, "of 300"), ({"both": 300}, "of 300")]:
        with pytest.raises(tilecast.RunError, match=message):
            tilecast.Runtime(tilecast.compile(model, bounds=bounds)).run(*signals(400, extent=600))


def test_an_output_has_at_most_one_such_axis():
    with pytest.raises(tilecast.UnsupportedError, match="output 'y' has 2 axes"):
        tilecast.compile(signal(_KEYS + "y = Identity (scores)"))


def vocoder():
    return signal(
        """a = Conv <pads = [3, 3]> (s, wide)
        normal = InstanceNormalization (a, gain, gain)
        b = ConvTranspose <pads = [2, 2], strides = [4]> (normal, up)
        c = Tanh (b)
        d = Conv <pads = [3, 3]> (c, square)
        e = Add (c, d)
        weights = Softmax (e)
        f = Mul (e, weights)
        g = MaxPool <kernel_shape = [3], pads = [1, 1]> (f)
        y = Conv <pads = [1, 1]> (g, down)""",
        extent=2048,
        channels=2,
        wide=normal(96, 2, 7),
        gain=normal(96),
        up=normal(96, 96, 8) / 20,
        square=normal(96, 96, 7) / 20,
        down=normal(1, 96, 3),
    )


@pytest.mark.parametrize(("chip", "changes"), [("atom", {}), ("rebel100", {"clock_ghz": 0.05})])
def test_time_follows_the_live_size(chip, changes):
    input_sets = signals(2048, 1025, 1024, 512, 300, 5, extent=2048, channels=2)
    executable = check(vocoder(), input_sets, tilecast.target(chip, changes))
    runtime, summaries = tilecast.Runtime(executable), []
    for inputs in input_sets:
        with runtime.profile() as profile:
            runtime.run(inputs)
        summaries.append(profile.summary())
    full, over_half, half, *_, least = (summary["macs"] for summary in summaries)
    assert full == over_half == pytest.approx(2 * half, rel=1e-3)
    assert least <= full / 4
    assert summaries[-1]["latency_us"] < 0.6 * summaries[0]["latency_us"]
    assumed = tilecast.profile(executable).summary()
    assert assumed["latency_us"] == pytest.approx(summaries[0]["latency_us"])
    assert [("at most 2048" in each) for each in assumed["assumptions"]] == [True]


def test_time_follows_the_size_inside_a_branch():
    model = signal(
        """is_long = Greater (n, c0)
        y = If (is_long) <
            then_branch = a () => (float[] mixed) {
                hidden = Conv (s, wide)
                active = Tanh (hidden)
                deep = Conv <pads = [4, 4]> (active, square)
                mixed = ReduceMax (deep, c2)
            },
            else_branch = b () => (float[] nothing) { nothing = Identity (zeros) }
        >""",
        extent=2048,
        wide=normal(256, 4, 1),
        square=normal(256, 256, 9) / 50,
        zeros=np.zeros((1, 256, 1), np.float32),
    )
    input_sets = signals(600, 200, extent=2048)
    runtime, macs = tilecast.Runtime(check(model, input_sets)), []
    for inputs in input_sets:
        with runtime.profile() as profile:
            runtime.run(inputs)
        macs.append(profile.summary()["macs"])
    assert macs == [steps * 256 * (4 + 256 * 9) for steps in (1024, 256)]


def test_a_pass_keeps_the_assumption():
    executable = tilecast.compile(
        lengths_mask(), bounds={"steps": 8}, passes=[lambda graph: graph.rewrite(lambda _: None)]
    )
    assert "at most 8" in tilecast.profile(executable).summary()["assumptions"][0]
