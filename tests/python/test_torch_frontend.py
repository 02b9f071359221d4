"""PyTorch models as people have them: modules, programs and files, and what is said when one cannot compile."""

import collections
import inspect

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import tilecast
from command_line import run_tilecast
from tilecast._frontends import import_model
from torch_eager import Call, assert_close, check, eager, seeded

pytestmark = pytest.mark.models
X = seeded((3, 8))


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(
        collections.OrderedDict(fc=nn.Linear(8, 16), act=nn.ReLU(), out=nn.Sequential(nn.Linear(16, 4)))
    )


def run(executable, *inputs):
    return tilecast.Runtime(executable).run(*inputs)


def test_buffers_that_are_not_in_the_state_dict(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("kept", torch.tensor(2.0))
            self.register_buffer("not_kept", torch.tensor([10.0, 20.0]), persistent=False)
            self.attribute = torch.tensor([100.0, 200.0])

        def forward(self, x):
            return x * self.kept + self.not_kept + self.attribute + torch.tensor([1000.0, 2000.0])

    program = torch.export.export(Model(), (torch.zeros(2),))
    torch.export.save(program, tmp_path / "model.pt2")
    for model in (program, tmp_path / "model.pt2"):
        assert run(tilecast.compile(model, precision="f32"), torch.tensor([1.0, 3.0]))[0].tolist() == [1112, 2226]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_tied_weights_are_stored_once(device):
    def compulsory_bytes(*, tied):
        module = nn.Sequential(*(nn.Linear(64, 64, bias=False, device=device) for _ in range(2)))
        if tied:
            module[1].weight = module[0].weight
        inputs = seeded((2, 64))
        if device == "cpu":
            check(module, inputs)
        return tilecast.profile(tilecast.compile(module, example_inputs=inputs)).summary()["compulsory_bytes"]

    assert compulsory_bytes(tied=False) - compulsory_bytes(tied=True) == 64 * 64 * 2


def test_an_embedding_tied_to_the_head():
    module = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 10))
    module[1].weight = module[0].weight
    check(module, (torch.tensor([[1, 9, 4]]),))


def test_an_update_in_place_reaches_every_view_but_not_the_callers_tensor():
    def update(x):
        before, row = x + 0, x[1]
        x.mul_(2)
        x.T[0] += 10
        row.clamp_(max=12)
        return before, x, row

    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    outputs = run(tilecast.compile(Call(update), precision="f32", example_inputs=(x,)), x)
    assert [each.tolist() for each in outputs] == [[[1, 2], [3, 4]], [[12, 4], [12, 8]], [12, 8]]
    assert x.tolist() == [[1, 2], [3, 4]]


def test_alpha_and_beta():
    def scaled(x, y):
        return torch.add(x, y, alpha=3), torch.sub(x, y, alpha=3), torch.addmm(y, x, y, beta=10, alpha=2)

    x, y = torch.tensor([[2.0]]), torch.tensor([[5.0]])
    outputs = run(tilecast.compile(Call(scaled), precision="f32", example_inputs=(x, y)), x, y)
    assert [each.item() for each in outputs] == [17, -13, 70]


def test_nested_outputs_are_flattened_and_named_by_path():
    executable = check(Call(lambda x: {"logits": x + 1, "extra": (None, [x, {"deep": x * 2}]), "again": x}), X)
    assert [port.name for port in executable.outputs] == ["logits", "extra_1_0", "extra_1_1_deep", "again"]
    assert [port.name for port in check(Call(lambda x: (x, x.max(0))), X).outputs][:1] == ["output_0"]


def test_inputs_by_keyword_and_arguments_that_are_not_tensors():
    class Model(nn.Module):
        def forward(self, x, y, times=1, mask=None):
            return (x - y) * times if mask is None else x

    same = torch.ones(2)
    executable = tilecast.compile(Model(), example_inputs={"x": same, "y": same, "times": 3, "mask": None})
    assert [port.name for port in executable.inputs] == ["x", "y"]
    assert run(executable, {"y": same, "x": torch.tensor([2.0, 5.0])})[0].tolist() == [3, 12]


@pytest.mark.parametrize(
    "layer", [nn.Dropout(), nn.Dropout1d(), nn.BatchNorm1d(8), nn.LSTM(8, 4, 2, dropout=0.5)], ids=type
)
def test_training_mode_is_refused_where_it_matters(layer):
    module = nn.Sequential(nn.Linear(8, 8), layer)
    state = {name: value.clone() for name, value in module.state_dict().items()}
    with pytest.raises(tilecast.UnsupportedError, match=r"layer '1'.*training mode.*model\.eval\(\)"):
        tilecast.compile(module, example_inputs=X)
    assert module.training
    torch.testing.assert_close(dict(module.state_dict()), state)
    check(module.eval(), X)


@pytest.mark.parametrize("name", [None, "weights.pt", "weights.pt2"])
def test_a_state_dict_is_named_as_one(tmp_path, name):
    model = mlp().state_dict()
    if name:
        torch.save(model, tmp_path / name)
    with pytest.raises(tilecast.Error, match=r"state dict.*example_inputs"):
        tilecast.compile(tmp_path / name if name else model)


def test_layers_are_named_by_module_path():
    layers = tilecast.profile(check(mlp(), X)).summary()["layers"]
    assert {"fused(fc+act)", "out.0"} <= {layer["name"] for layer in layers}


def test_one_error_lists_every_unsupported_op_with_its_line():
    def model(x):
        a = torch.linalg.matrix_exp(x @ x.T)[:, :1]
        return a + torch.lgamma(x) + torch.lgamma(x + 1)

    with pytest.raises(tilecast.UnsupportedError) as raised:
        tilecast.compile(nn.Sequential(Call(model)), example_inputs=X)
    _, first, second = str(raised.value).splitlines()
    assert "linalg_matrix_exp" in first
    assert "layer '0." in first
    assert "lgamma" in second
    assert second.endswith("and 1 more")
    assert f"{inspect.getsourcefile(Call)}:" in first


def test_a_branch_on_data_gives_the_users_line():
    def model(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(tilecast.UnsupportedError, match=rf"py:{model.__code__.co_firstlineno + 1} `return x if.*cond"):
        tilecast.compile(Call(model), example_inputs=X)


def test_a_keyword_that_is_not_read_is_refused(monkeypatch):
    from tilecast._frontends.torch.node import TRANSLATIONS, Translation

    monkeypatch.setitem(TRANSLATIONS, "gelu", Translation(lambda x: x.relu(), frozenset()))
    tilecast.compile(nn.GELU(), example_inputs=X)
    with pytest.raises(tilecast.UnsupportedError, match="'approximate' is supported only as 'none'"):
        tilecast.compile(nn.GELU("tanh"), example_inputs=X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs example_inputs"),
        ({"example_inputs": 3}, "tuple of tensors"),
        ({"example_inputs": seeded((3, 7))}, "cannot trace"),
        ({"example_inputs": X, "shapes": {"input": (4, 8)}}, r"\[3, 8\]"),
    ],
)
def test_bad_examples(options, message):
    with pytest.raises(tilecast.Error, match=message):
        tilecast.compile(mlp(), **options)


@pytest.fixture(scope="module")
def dynamic():
    class Model(nn.Module):
        def forward(self, x, y):
            rows = x.shape[0]
            return x.reshape(rows * 2, 4) + torch.arange(rows * 2)[:, None] / rows + y

    rows = Dim("rows", max=9)
    return Model(), torch.export.export(Model(), seeded((3, 8), (6, 1)), dynamic_shapes=({0: rows}, {0: 2 * rows}))


@pytest.mark.parametrize("rows", [1, 5])
def test_shapes_fix_dynamic_dimensions(dynamic, rows):
    module, program = dynamic
    inputs = seeded((rows, 8), (2 * rows, 1))
    executable = tilecast.compile(program, precision="f32", shapes={"x": (rows, 8), "y": (2 * rows, 1)})
    assert_close(run(executable, *inputs), eager(module, inputs))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "--shape x=1,8"),
        ({"x": (10, 8), "y": (20, 1)}, "to 9, not 10"),
        ({"x": (4, 8), "y": (7, 1)}, "do not fit together"),
        ({"x": (4, 9), "y": (8, 1)}, "does not fit"),
    ],
)
def test_shapes_that_the_export_does_not_cover(dynamic, shapes, message):
    with pytest.raises(tilecast.InputError, match=message):
        tilecast.compile(dynamic[1], shapes=shapes)


def test_a_branch_on_a_size_holds_only_for_the_sizes_that_take_it():
    class Model(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 3 == 0 else x - 1

    program = torch.export.export(Model(), seeded((6,)), dynamic_shapes=({0: Dim.AUTO},))
    assert run(tilecast.compile(program, shapes={"x": (3,)}), torch.zeros(3))[0].tolist() == [1, 1, 1]
    with pytest.raises(tilecast.InputError, match="not exported for these shapes"):
        tilecast.compile(program, shapes={"x": (4,)})


def test_the_command_line_runs_an_archive(tmp_path):
    program = torch.export.export(mlp(), X, dynamic_shapes=({0: Dim("batch")},))
    torch.export.save(program, tmp_path / "modèle 1.pt2")
    inputs = seeded((5, 8))
    np.save(tmp_path / "x.npy", inputs[0].numpy())
    flags = ["--shape=input=5,8", "--precision=f32", "--input=input=x.npy"]
    run_tilecast("run", "modèle 1.pt2", *flags, "-o", "out.npz", cwd=tmp_path)
    with np.load(tmp_path / "out.npz") as saved:
        assert_close([torch.from_numpy(saved["output"])], eager(mlp(), inputs))


def test_a_damaged_archive(tmp_path):
    path = tmp_path / "model.pt2"
    with pytest.raises(tilecast.FileError, match="does not exist"):
        tilecast.compile(path)
    torch.export.save(torch.export.export(mlp(), X), path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(tilecast.FileError, match="cut short"):
        tilecast.compile(path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_tensors_in_give_tensors_out(dtype):
    module, x = mlp().to(dtype), X[0].to(dtype).T.contiguous().T.requires_grad_()
    runtime = tilecast.Runtime(tilecast.compile(module, precision="f32", example_inputs=x))
    for outputs in (runtime.run(x), runtime.submit({"input": x}).result()):
        torch.testing.assert_close(outputs, [module(x).detach()], rtol=2e-2, atol=1e-2)
    assert isinstance(runtime.run(X[0].numpy())[0], np.ndarray)


def test_weights_are_borrowed_whatever_their_layout():
    module = nn.Conv2d(4, 4, 3, bias=False).to(memory_format=torch.channels_last)
    inputs = seeded((1, 4, 5, 5))
    graph = import_model(module, None, inputs)
    module.weight.data[1, 2] += 1
    assert_close(map(torch.from_numpy, graph.interpret([inputs[0].numpy()])), eager(module, inputs))


def test_weights_on_the_meta_device_can_be_timed_but_not_run():
    def build(device):
        with torch.device(device):
            return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 4)).eval()

    inputs = seeded((1, 3, 8, 8))
    real, meta = (tilecast.compile(build(device), example_inputs=inputs) for device in ("cpu", "meta"))
    assert tilecast.profile(meta).summary()["macs"] == 36 * 8 * 27 + 288 * 4
    assert tilecast.profile(meta).summary()["latency_us"] == pytest.approx(
        tilecast.profile(real).summary()["latency_us"], rel=0.1
    )
    with pytest.raises(tilecast.Error, match="tim"):
        run(meta, *inputs)


def test_a_negative_row_of_an_embedding_is_an_error():
    runtime = tilecast.Runtime(tilecast.compile(nn.Embedding(5, 4), example_inputs=torch.tensor([0, 1])))
    for row in (-1, 5):
        with pytest.raises(tilecast.RunError):
            runtime.run(torch.tensor([0, row]))
    assert runtime.run(torch.tensor([0, 4]))[0].shape == (2, 4)
