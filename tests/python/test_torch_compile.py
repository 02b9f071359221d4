"""torch.compile(module, backend="tilecast")."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

import tilecast
from torch_eager import assert_close, eager, seeded

pytestmark = pytest.mark.models


@pytest.fixture(scope="module", autouse=True)
def _entry_point(tmp_path_factory):
    """The tests run from the checkout, so this declares what installing the package would."""
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    group, name, where = re.search(r'\[project\.entry-points\.(\w+)\]\n(\w+) = "(.+)"', project).groups()
    folder = tmp_path_factory.mktemp("site") / "tilecast-0.dist-info"
    folder.mkdir()
    (folder / "entry_points.txt").write_text(f"[{group}]\n{name} = {where}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder.parent)
        torch._dynamo.backends.registry._lazy_import.cache_clear()
        torch._dynamo.backends.registry._discover_entrypoint_backends.cache_clear()
        yield


def compiled(model, **options):
    torch.compiler.reset()
    return torch.compile(model, backend="tilecast", options={"precision": "f32", **options})


def cnn():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(2)).eval()


def test_it_follows_new_shapes_and_new_weights():
    module = cnn()
    model = compiled(module, target="rebel100")
    for size in (8, 9, 12, 12):
        inputs = seeded((2, 3, size, size))
        assert_close([model(*inputs)], eager(module, inputs))
        module[0].weight.data += 0.1


def test_the_options_reach_the_compiler(tmp_path):
    inputs = seeded((1, 3, 8, 8))
    output, (exact,) = compiled(cnn(), precision="bf16", dump=tmp_path)(*inputs), eager(cnn(), inputs)
    assert 1e-4 < (output - exact).norm() / exact.norm() < 2e-2
    assert any(tmp_path.iterdir())


def test_weights_are_constants_and_layers_keep_their_paths(monkeypatch):
    made = []
    monkeypatch.setattr(
        "tilecast._frontends.torch.backend.Runtime", lambda each: made.append(each) or tilecast.Runtime(each)
    )
    model = compiled(nn.Sequential(cnn()))
    for _ in range(2):
        model(*seeded((1, 3, 8, 8)))
    (executable,) = made
    assert len(executable.inputs) == 1
    assert "fused(0.0+0.1+0.2)" in [layer["name"] for layer in tilecast.profile(executable).summary()["layers"]]


def test_graph_breaks_nested_outputs_and_updates_in_place():
    def model(x, total, times):
        total.add_(x)
        turned = x.T * times
        if turned.sum() > 0:
            turned = -turned
        return {"flat": turned.T.view(-1), "more": [total * 2, None, x.shape[0]]}

    wrapped = compiled(model)
    for times, rows in [(2, 3), (-3, 4), (0.5, 5), (1.5, 5)]:
        (x,), totals = seeded((rows, 4)), [torch.ones(rows, 4) for _ in range(2)]
        torch.testing.assert_close(wrapped(x, totals[0], times), model(x, totals[1], times))
        assert_close(totals[:1], [x + 1])


@pytest.mark.parametrize(
    ("options", "message"), [({"traget": "atom"}, "traget.*target"), ({"target": "atmo"}, "atmo"), ({}, r"eval\(\)")]
)
def test_errors_are_tilecasts(options, message):
    with pytest.raises(tilecast.Error, match=message):
        compiled(cnn().train(not options), **options)(*seeded((2, 3, 8, 8)))
