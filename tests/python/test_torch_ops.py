"""ATen's ops, on the simulated chip, against eager PyTorch."""

import pytest
import torch

import tilecast
from torch_cases import FUNCTIONS, LAYERS
from torch_eager import Call, check, seeded

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    function, *shapes = FUNCTIONS[name]
    check(Call(function), seeded(*shapes), examples=seeded(*shapes, seed=1))


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    build, *shapes = LAYERS[name]
    torch.manual_seed(0)
    module = build().eval()
    # Ones and zeros, which is how norms start, would hide a weight that is ignored.
    for key, weight in module.state_dict().items():
        if weight.is_floating_point():
            weight.uniform_(0.5, 1.5) if "running_var" in key else weight.normal_(0, 0.5)
    check(module, seeded(*shapes), examples=seeded(*shapes, seed=1))


def test_plain_writes_at_constant_indices_stay_on_the_device():
    places = torch.tensor([[4, 0], [1, 2]])

    def model(x, y):
        return x.scatter(1, places, y), x.scatter(-1, places, 2.5), x.index_put((places[1],), y[:2])

    executable = check(Call(model), seeded((3, 5), (3, 5)))
    assert tilecast.profile(executable).summary()["host_ops"] == []
