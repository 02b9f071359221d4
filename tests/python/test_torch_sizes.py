"""Sizes that depend on data, from PyTorch."""

import pytest
import torch
from torch.nn import functional

import tilecast

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]


class Selecting(torch.nn.Module):
    """Does some work on the steps [1, 4, n] whose first channel is positive."""

    def __init__(self, work):
        super().__init__()
        self.work, self.weights = work, torch.nn.Parameter(torch.randn(4, 4, 3))

    def forward(self, x):
        steps = x[x[:, 0] > 0]
        torch._check(steps.shape[0] >= 3)
        return self.work(steps.T[None], self.weights)


_WORK = {
    "conv": lambda s, w: functional.conv1d(s, w, padding=1),
    "transposed conv": lambda s, w: functional.conv_transpose1d(s, w, stride=2),
    "softmax": lambda s, _: s.softmax(-1),
    "variance": lambda s, _: s.var(-1),
    "running sum": lambda s, _: s.cumsum(-1),
    "group norm": lambda s, _: functional.group_norm(s, 2),
    "two axes": lambda s, _: (s.mT @ s).softmax(-1) @ s.mT,
    "attention": lambda s, _: functional.scaled_dot_product_attention(*[s.mT[None]] * 3),
    "from the end": lambda s, _: s[..., -2:] + s.flip(-1)[..., :2],
    "upsampled": lambda s, _: functional.interpolate(s, scale_factor=2),
    "branch": lambda s, _: torch.cond(s.sum() > 5, lambda s: s.softmax(-1), lambda s: s.cumsum(-1), (s.contiguous(),)),
    "loop": lambda s, _: torch.while_loop(lambda s: s.max() > 0.1, lambda s: (s / 2,), (s.contiguous(),))[0],
}


@pytest.mark.parametrize("name", _WORK)
def test_work_along_such_an_axis(name):
    torch.manual_seed(0)
    module, x = Selecting(_WORK[name]).eval(), torch.randn(10, 4)
    runtime = tilecast.Runtime(tilecast.compile(module, precision="f32", example_inputs=(x.abs(),)))
    for count in (10, 6, 3):
        x[:, 0] = torch.where(torch.randperm(10) < count, 1.0, -1.0)
        torch.testing.assert_close(runtime.run(x)[0], module(x), rtol=1e-4, atol=1e-4)


class Masking(torch.nn.Module):
    def __init__(self, most=None):
        super().__init__()
        self.most = most

    def forward(self, lengths):
        longest = lengths.max().item()
        if self.most:
            torch._check(longest <= self.most)
        return torch.arange(longest) < lengths[:, None]


@pytest.mark.parametrize(("most", "bounds"), [(None, {"arange": 8}), (8, None)])
def test_a_mask_as_long_as_the_longest(most, bounds):
    lengths = torch.tensor([2, 5, 1])
    runtime = tilecast.Runtime(tilecast.compile(Masking(most), example_inputs=(lengths,), bounds=bounds))
    assert torch.equal(runtime.run(lengths)[0], Masking()(lengths))
    with pytest.raises(tilecast.RunError):
        runtime.run(lengths + 4)


def test_a_missing_bound_is_named():
    with pytest.raises(tilecast.UnsupportedError, match=r'bounds=\{"arange": 512\}'):
        tilecast.compile(Masking(), example_inputs=(torch.tensor([2, 5, 1]),))
