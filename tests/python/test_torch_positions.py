"""Slices of a fixed length at a position that is state, as caches and tables of positions are spelt."""

import pytest
import torch

import tilecast
from test_torch_state import Holder, alone

pytestmark = pytest.mark.models


def assigned(held, x, at):
    held.cache[:, at : at + 1] = x


def assigned_at_a_number(held, x, at):
    number = at.item()
    held.cache[..., number : number + 1, :] = x


def narrowed(held, x, at):
    held.cache.narrow(1, at, 1).copy_(x)


def written_through_a_view(held, x, at):
    held.cache[None, :, at - 1 : at + 1].add_(x)


def spread_over_a_window(held, x, at):
    held.cache[:, at : 1 + at + 1] = x[:, :1].expand(2, 2, 8)


def holder(write, position=3):
    def step(held, x):
        write(held, x, held.position)
        window = held.cache[:, held.position - 2 : held.position + 1]
        held.position += 1
        return window * 2

    return Holder(step, {"cache": torch.randn(2, 4096, 8), "position": torch.tensor(position)})


@pytest.mark.parametrize(
    "write", [assigned, assigned_at_a_number, narrowed, written_through_a_view, spread_over_a_window]
)
def test_only_the_windows_rows_move(write):
    summary = tilecast.profile(alone(holder(write), (2, 1, 8), 3)).summary()
    assert summary["host_ops"] == []
    assert summary["dram_bytes"] < 20_000


@pytest.mark.parametrize("position", [1, 4096])
def test_a_window_that_pytorch_would_clip_traps(position):
    x = torch.zeros(2, 1, 8)
    with pytest.raises(tilecast.RunError):
        tilecast.Runtime(tilecast.compile(holder(assigned, position), example_inputs=(x,))).run(x)


def test_a_position_that_changed_meanwhile_gives_the_length_that_is_left():
    def step(held, x):
        end = held.position + 3
        held.position += 1
        return x + held.cache[held.position : end].sum()

    module, x = Holder(step, {"cache": torch.arange(16.0), "position": torch.tensor(0)}), torch.zeros(1)
    runtime = tilecast.Runtime(tilecast.compile(module, example_inputs=(x,)))
    assert [runtime.run(x)[0].item() for _ in range(3)] == [1 + 2, 2 + 3, 3 + 4]
