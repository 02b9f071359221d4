"""PyTorch's control flow, and its ops that run on the host."""

import pytest
import torch

import tilecast

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.linear(x).relu(), lambda x: -x, (x,)) + x


class Halving(torch.nn.Module):
    def forward(self, x):
        start = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(lambda _, x: x.max() > 0.1, lambda trips, x: (trips + 1, x / 2), (start, x))


class Sorting(torch.nn.Module):
    def forward(self, x):
        values, places = x.topk(3, dim=0)
        image = x.reshape(1, 1, 4, 8)
        sampled = torch.nn.functional.grid_sample(image, x.reshape(1, 4, 4, 2), "bicubic", "reflection", False)
        return x.sort()[1], x.scatter(0, places, -values), x.scatter_add(0, places // 2, values), sampled


@pytest.mark.parametrize("make", [Gated, Halving, Sorting])
def test_matches_eager(make):
    torch.manual_seed(0)
    module, x = make().eval(), torch.randn(4, 8)
    executable = tilecast.compile(module, precision="f32", example_inputs=(x,))
    tilecast.verify(executable)
    runtime = tilecast.Runtime(executable)
    for given in (x + 1, x - 1, x - 9):
        expected = torch.utils._pytree.tree_leaves(module(given))
        for output, right in zip(runtime.run(given.numpy()), expected, strict=True):
            torch.testing.assert_close(torch.as_tensor(output), right.detach(), rtol=1e-4, atol=1e-4)
