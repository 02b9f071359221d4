"""Comparing with eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

import tilecast


class Call(torch.nn.Module):
    """A function as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def seeded(*shapes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randn(shape, generator=generator) for shape in shapes)


def eager(module, inputs):
    with torch.no_grad():
        return [each for each in tree_leaves(module(*(each.clone() for each in inputs))) if each is not None]


def assert_close(outputs, expected):
    torch.testing.assert_close(list(outputs), list(expected), rtol=1e-4, atol=2e-5, equal_nan=True)


def check(module, inputs, examples=None):
    """Compiles in f32, and compares. Returns the executable."""
    executable = tilecast.compile(module, precision="f32", example_inputs=examples or inputs)
    assert_close(tilecast.Runtime(executable, shuffle_seed=1).run(*inputs), eager(module, inputs))
    return executable
