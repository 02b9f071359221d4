"""Random ops: their distributions, against SciPy's, and how their numbers follow from the seed and the call."""

import numpy as np
import pytest
from scipy import stats

import tilecast
from onnx_text import interpret, parse, run_on_chip, single_node

X = np.zeros((50, 4, 100), np.float32)


def fits(samples, distribution):
    return stats.kstest(samples.reshape(-1), distribution.cdf).pvalue > 0.001


def are_independent(a, b):
    return abs(np.corrcoef(a.reshape(-1), b.reshape(-1))[0, 1]) < 4 / np.sqrt(a.size)


@pytest.mark.parametrize(
    ("op", "attributes", "right", "wrong"),
    [
        ("RandomUniformLike", {"low": -1.0, "high": 3.0}, stats.uniform(-1, 4), stats.uniform(-1, 4.2)),
        ("RandomNormalLike", {"mean": 2.0, "scale": 3.0}, stats.norm(2, 3), stats.norm(2, 3.4)),
    ],
)
def test_distributions_in_the_default_precision(op, attributes, right, wrong):
    executable = tilecast.compile(single_node(op, X, **attributes), host="never")
    tilecast.verify(executable)
    (y,) = tilecast.Runtime(executable).run(X)
    assert fits(y, right)
    assert not fits(y, wrong)
    assert all(are_independent(y.swapaxes(0, axis)[1:], y.swapaxes(0, axis)[:-1]) for axis in range(3))


def test_each_call_draws_afresh_and_a_reset_repeats_them():
    model = parse("""g(float[1] x) => (float[] a, float[] b) {
        a = RandomUniform<shape = [64, 64], seed = 3.0>() \n b = RandomUniform<shape = [64, 64], seed = 3.0>() }""")
    x, executable = np.zeros(1, np.float32), tilecast.compile(model)
    runtime = tilecast.Runtime(executable)
    first, second = runtime.run(x), runtime.run(x)
    assert are_independent(*first)
    assert are_independent(first[0], second[0])
    runtime.reset()
    np.testing.assert_array_equal(runtime.run(x), first)
    np.testing.assert_array_equal(interpret(model, x), first)
    np.testing.assert_array_equal(tilecast.Runtime(tilecast.compile(model, "rebel100", devices=2)).run(x), first)


def test_seeds_give_different_numbers():
    assert are_independent(*(interpret(single_node("RandomNormalLike", X, seed=seed), X)[0] for seed in (1.0, 2.0)))


def test_half_precision_stays_below_one():
    (y,) = interpret(single_node("RandomUniformLike", X, dtype=10), X)
    assert (y.dtype, y.max()) == (np.float16, 1 - 2**-11)


def test_drawing_takes_time_on_the_engines():
    def latency(nodes):
        model = parse(f"g(float[512, 512] x) => (float[] y) {{ {nodes} \n y = Add(x, noise) }}")
        return tilecast.profile(tilecast.compile(model, io="device")).summary()["latency_us"]

    assert latency("noise = RandomNormalLike(x)") > 1.5 * latency("noise = Identity(x)")


def test_each_trip_draws_afresh():
    model = parse(
        """g(bool go) => (float[] rows) { rows = Loop(trips, "") <body = trip(int64 i, bool c) => (bool d, float[] r) {
            d = Identity(c)
            r = If(go) <then_branch = t() => (float[] a) { a = RandomNormal<shape = [1000]>() },
                        else_branch = e() => (float[] b) { b = RandomUniform<shape = [1000]>() }> }> }""",
        trips=np.array(3),
    )
    (rows,) = run_on_chip(model, np.array(True))
    assert fits(rows, stats.norm())
    assert are_independent(rows[1:], rows[:-1])


def test_a_size_that_depends_on_data():
    model = parse("g(bool[9] x) => (float[] y) { at = NonZero(x) \n y = RandomUniformLike<dtype = 1>(at) }")
    assert run_on_chip(model, np.arange(9) < 4)[0].shape == (1, 4)


def test_bernoulli_gives_one_with_the_chance_given():
    chances = np.tile(np.float32([0, 0.2, 1]), (4000, 1))
    (y,) = run_on_chip(single_node("Bernoulli", chances), chances)
    assert y.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.025), 1]


def test_too_many_samples_of_too_many_classes_are_refused():
    logits = np.zeros((1, 50_000), np.float32)
    with pytest.raises(tilecast.UnsupportedError, match="limit is 268435456; draw at most 5368 in each call"):
        tilecast.compile(single_node("Multinomial", logits, sample_size=50_000))
    tilecast.compile(single_node("Multinomial", logits, sample_size=5368))


def test_multinomial_follows_its_logits():
    shares = np.float32([[0.1, 0.6, 0.3], [0.5, 0, 0.5]])
    with np.errstate(divide="ignore"):
        logits = np.log(shares) + 50
    (y,) = run_on_chip(single_node("Multinomial", logits, sample_size=4000), logits)
    assert y.dtype == np.int32
    assert 1 not in y[1]
    np.testing.assert_allclose([np.bincount(row) / 4000 for row in y], shares, atol=0.03)


def test_dropout_in_training_mode():
    y, kept = run_on_chip(single_node("Dropout", X, np.float32(0.75), True, outputs=2), X + 1)
    assert kept.mean() == pytest.approx(0.25, abs=0.015)
    np.testing.assert_array_equal(y, 4 * kept)
