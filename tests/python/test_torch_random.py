"""Random ops draw from the distributions that PyTorch's own draw from."""

import pytest
import torch
from scipy import stats
from torch.nn import functional

import tilecast
from tilecast._frontends.torch.backend import backend
from torch_eager import Call

pytestmark = pytest.mark.models

X = torch.tensor([0.1, 0.2, 0.7, 0.0]).repeat(2000, 1)


def every_kind(x):
    return (
        torch.rand(x.shape),
        torch.randn(x.shape),
        torch.rand_like(x, dtype=torch.float16),
        torch.randn_like(x),
        torch.normal(x, 2.0),
        torch.normal(1.0, x),
        torch.normal(1.0, 2.0, x.shape),
        torch.randint(-3, 9, x.shape),
        torch.randint_like(x, 5),
        torch.bernoulli(x),
        torch.bernoulli(x, 0.8),
        x.clone().uniform_(-2, 5),
        x.clone().normal_(3, 2),
        x.clone().exponential_(3),
        x.clone().log_normal_(),
        x.clone().cauchy_(1, 2),
        x.clone().geometric_(0.3),
        x.clone().random_(7),
        torch.multinomial(x, 4, replacement=True),
        torch.multinomial(x, 2)[:, 1],
        functional.gumbel_softmax(x),
        functional.dropout(x, 0.3, training=True),
    )


def runtime_of(function, **options):
    executable = tilecast.compile(Call(function).eval(), example_inputs=(X,), **options)
    tilecast.verify(executable)
    return tilecast.Runtime(executable)


def test_distributions():
    torch.manual_seed(0)
    pairs = zip(runtime_of(every_kind, precision="f32").run(X), every_kind(X), strict=True)
    for position, (ours, theirs) in enumerate(pairs):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        a, b = (each.flatten().double().round(decimals=5) for each in (ours, theirs))
        assert stats.ks_2samp(a, b, method="asymp").pvalue > 1e-4, position
        assert stats.ks_2samp(a, b * 1.5, method="asymp").pvalue < 1e-4, position


def test_random_numbers_are_not_frozen():
    runtime = runtime_of(lambda _: torch.randperm(50))
    (first,), (second,) = runtime.run(X), runtime.run(X)
    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(50))
    assert not first.equal(second)


def test_each_trip_of_each_call_draws_afresh():
    def walk(x):
        start = torch.tensor(0), torch.zeros_like(x)
        return torch.while_loop(lambda i, _: i < 9, lambda i, y: (i + 1, y + torch.randn_like(y)), start)[1]

    runtime = runtime_of(walk)
    (first,), (second,) = runtime.run(X), runtime.run(X)
    assert first.var() == pytest.approx(9, rel=0.1)
    assert (first - second).var() == pytest.approx(18, rel=0.1)


def test_torch_compile_follows_the_manual_seed():
    compiled = torch.compile(torch.randn_like, backend=backend)
    torch.manual_seed(1)
    first, second = compiled(X), compiled(X)
    torch.manual_seed(1)
    assert compiled(X).equal(first)
    assert not second.equal(first)
