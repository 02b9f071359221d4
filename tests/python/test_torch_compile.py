"""torch.compile(module, backend="tilecast")."""

import inspect
import re
import textwrap
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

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


def test_an_argument_of_torch_compile_that_has_no_meaning_here():
    with pytest.raises(tilecast.InputError, match="does not take"):
        torch.compile(cnn(), backend="tilecast", mode="max-autotune")(*seeded((1, 3, 8, 8)))


def views_across_a_break(x):
    y = x * 2
    head, turned, of_input, spread = y[:2], y.view(2, 2).T, x[1:], y[3].expand(3)
    torch._dynamo.graph_break()
    head.zero_()
    turned[1, 1] += 5
    of_input.mul_(3)
    return y, spread, x + 0


def update_one_read_another(a, b):
    a.add_(1)
    return b * 2


def update_both(a, b):
    a.add_(1)
    b.mul_(3)
    return a.sum(), b[1:]


def update_and_return_nothing(a, b):
    a[1] = b[0]


def test_views_stay_views_across_a_graph_break():
    model = compiled(views_across_a_break)
    for start in (0, 3):
        mine, theirs = torch.arange(8.0), torch.arange(8.0)
        outputs = model(mine[start : start + 4])
        assert_close([*outputs, mine], [*views_across_a_break(theirs[start : start + 4]), theirs])


@pytest.mark.parametrize("function", [update_one_read_another, update_both, update_and_return_nothing])
def test_arguments_that_share_memory(function):
    model = compiled(function)
    for split in (lambda x: (x[:4], x[4:6]), lambda x: (x[:4], x[:2]), lambda x: (x[2:6], x[3:7:2]), lambda x: (x, x)):
        mine, theirs = torch.arange(8.0), torch.arange(8.0)
        torch.testing.assert_close((model(*split(mine)), mine), (function(*split(theirs)), theirs))


def test_an_offset_into_memory_that_the_graph_cannot_see_is_refused():
    model, x = compiled(lambda x: x.as_strided((2,), (1,), 3) + 1), torch.arange(8.0)
    assert model(x[:6]).tolist() == [4, 5]
    with pytest.raises(tilecast.UnsupportedError, match="starts inside its storage"):
        model(x[2:])


def test_an_assert_on_data_is_kept():
    def model(x):
        assert x.min() > 0, "x must be positive"
        torch._dynamo.graph_break()
        return x.log()

    # pytest rewrites the asserts of this file into a form that Dynamo does not know.
    scope = {"torch": torch}
    exec(textwrap.dedent(inspect.getsource(model)), scope)
    wrapped, x = compiled(scope["model"]), torch.tensor([1.0, 2.0])
    assert_close([wrapped(x)], [x.log()])
    with pytest.raises(tilecast.RunError, match="x must be positive"):
        wrapped(-x)


def test_branches_checkpoints_and_writes_through_data():
    def model(x, y):
        y.data.mul_(2)
        z = checkpoint(lambda x: x.sin() * len(x), x, use_reentrant=False)
        return torch.cond(z.sum() > 0, lambda z: z + z.shape[0], lambda z: z * 2, (z,))

    torch.compiler.reset()
    wrapped = torch.compile(model, backend="tilecast", dynamic=True, fullgraph=True, options={"precision": "f32"})
    for sign in (1, -1):
        x, mine, theirs = sign * torch.ones(3), torch.ones(2), torch.ones(2)
        assert_close([wrapped(x, mine), mine], [model(x, theirs), theirs])


def test_dynamic_shapes_and_floats():
    torch.compiler.reset()
    module = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.LeakyReLU(0.3), nn.Flatten(0))
    model = torch.compile(module, backend="tilecast", dynamic=True, options={"precision": "f32"})
    for rows, eps in [(2, 1e-5), (5, 1e-5), (5, 0.5), (5, 2.0)]:
        module[1].eps, inputs = eps, seeded((rows, 8))
        assert_close([model(*inputs)], eager(module, inputs))


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_the_fast_paths_without_gradients(options):
    torch.manual_seed(0)
    layer, (x,) = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval(), seeded((2, 3, 8))
    padding, causal = torch.tensor([[False, False, True], [False] * 3]), torch.ones(3, 3).triu(1).bool()

    def model(x):
        attended = layer.self_attn(x, x, x, key_padding_mask=padding)
        # Only some versions of Dynamo record the line above as this op.
        weights = layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias, *layer.self_attn.out_proj.parameters()
        fused = torch._native_multi_head_attention(x, x, x, 8, 2, *weights, padding, True, True, 1)
        return layer(x), layer(x, src_key_padding_mask=padding), layer(x, causal), *attended, *fused

    with torch.no_grad():
        assert_close(compiled(model)(x), model(x))


def test_state_is_written_back_and_calls_are_recorded(monkeypatch):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("added", torch.zeros(4))
            self.register_buffer("assigned", torch.ones(4))

        def forward(self, x):
            with torch.no_grad():
                self.assigned = self.assigned + self.added.add_(x)
            return self.assigned * 2

    made, mine, theirs = [], Total(), Total()
    monkeypatch.setattr(
        "tilecast._frontends.torch.backend.Runtime", lambda each: made.append(each) or tilecast.Runtime(each)
    )
    model = compiled(mine)
    with tilecast.record() as profile:
        for seed in range(5):
            (x,) = seeded((4,), seed=seed)
            assert_close([model(x), *mine.buffers()], [theirs(x), *theirs.buffers()])
    assert profile.summary()["calls"] == 5
    assert len(made) <= 3
    assert torch.is_grad_enabled()
