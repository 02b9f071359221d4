"""Complex numbers and Fourier transforms, on the simulated chip, against eager PyTorch."""

import pytest
import torch
from torch import fft

import tilecast
from tilecast._frontends.torch.backend import backend
from torch_eager import Call, assert_close, eager, seeded

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::UserWarning")]

X, Y = seeded((3, 40), (3, 40))
Z = torch.complex(Y, X.flip(1))
WINDOW = torch.hann_window(12)


def written(x, z):
    z = z.clone()
    z[1, 2:9] = 1 + 2j
    z[:, 0] += x[:, 1]
    z.imag[2] *= 2
    return z


FUNCTIONS = {
    "parts": lambda x, z: (z.real, z.imag, z.conj().imag, torch.complex(x, x[0]), torch.polar(x, 3 * x), z.float()),
    "arithmetic": lambda x, z: (z * z[0].conj(), x * z, 2j * x + 1, x - z, z / x, x / z, 1 / z, -z, z.add(z, alpha=2j)),
    "functions": lambda x, z: (z.abs(), z.angle(), x.angle(), z.exp(), z.log(), z.sqrt(), z**2, z**0.3, 2**z, z.sgn()),
    "tests": lambda x, z: (z == z[0], z != x, (z / 0 * 0).isnan(), torch.where(x > 0, z, 1j), torch.where(x > 0, x, z)),
    "views": lambda x, z: (z.mH[::3], torch.cat([z, x]), *z.split(30, 1), z[[2, 0]], z.roll(1), torch.ones_like(z)),
    "sums": lambda _, z: (z @ z.mH, torch.einsum("ab,cb->ac", z, z), z.sum(0), z.mean(), z.cumsum(1), z.norm(dim=1)),
    "writes": written,
    "fft": lambda x, z: (fft.fft(x), fft.ifft(z, 25, norm="ortho"), fft.fftshift(fft.fftn(z, norm="forward"))),
    "real fft": lambda x, z: (fft.rfft2(x, (4, 33)), fft.irfft(z), fft.irfft2(z, (3, 9)), fft.hfft(z), fft.ihfft(x)),
    "stft": lambda x, z: (
        torch.stft(x, 16, 5, 12, WINDOW, normalized=True, return_complex=True),
        torch.stft(x[0], 9, center=False, onesided=False, return_complex=False),
        torch.stft(z, 12, window=x[0, :12]),
    ),
    "istft": lambda _, z: (
        torch.istft(z.reshape(3, 8, 5), 14, 3, 12, WINDOW, length=15),
        torch.istft(z.reshape(10, 12), 10, 4, center=False, normalized=True, return_complex=True),
    ),
}


def as_pairs(tensors):
    return [torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in tensors]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    module = Call(FUNCTIONS[name])
    executable = tilecast.compile(module, precision="f32", host="never", example_inputs=(X, Z))
    tilecast.verify(executable)
    assert_close(tilecast.Runtime(executable).run(X, Z), as_pairs(eager(module, (X, Z))))


class Rotary(torch.nn.Module):
    def __init__(self, *, stored):
        super().__init__()
        self.register_buffer("rates", 10000 ** -torch.linspace(0, 1, 20))
        self.table = self.turns(torch.arange(4096)) if stored else None

    def turns(self, positions):
        angles = torch.outer(positions.float(), self.rates)
        return torch.polar(torch.ones_like(angles), angles)

    def forward(self, x, positions):
        turns = self.turns(positions) if self.table is None else self.table[positions]
        return torch.view_as_real(torch.view_as_complex(x.reshape(3, 20, 2)) * turns).flatten(1)


@pytest.mark.parametrize("stored", [False, True])
def test_rotary_embeddings_at_late_positions_in_the_default_precision(stored):
    module, inputs = Rotary(stored=stored), (X, torch.tensor([5, 1025, 4095]))
    (y,) = tilecast.Runtime(tilecast.compile(module, host="never", example_inputs=inputs)).run(*inputs)
    torch.testing.assert_close(y, module(*inputs), rtol=0, atol=0.01)


def test_torch_compile_takes_and_gives_complex_tensors():
    def model(x, z):
        z.mul_(2j)
        return z.conj(), z.conj().imag, (z * x).conj(), fft.rfft(x)

    ours, theirs = Z.clone(), Z.clone()
    compiled = torch.compile(model, backend=backend, options={"precision": "f32"}, fullgraph=True)
    assert_close([*compiled(X, ours), ours], [*model(X, theirs), theirs])


def test_an_op_that_is_only_for_real_numbers_is_named():
    with pytest.raises(tilecast.UnsupportedError, match=r"aten\.tanh\.default on complex numbers"):
        tilecast.compile(Call(torch.tanh), example_inputs=(Z,))
