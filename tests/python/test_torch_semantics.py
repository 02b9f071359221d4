"""Corners of PyTorch that an exported graph does not show by itself."""

import dataclasses
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import interpolate, one_hot

import tilecast
from tilecast._frontends import import_model
from tilecast.graph import Lowering
from torch_eager import Call, assert_close, check, eager, seeded

pytestmark = pytest.mark.models
X = seeded((3, 8))


def runtime_of(module, inputs, **options):
    return tilecast.Runtime(tilecast.compile(module, example_inputs=inputs, **{"precision": "f32", **options}))


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    first: torch.Tensor
    second: object
    note: str = "text"


def test_dataclasses_are_flattened_and_named_by_their_fields():
    class Model(nn.Module):
        def forward(self, pair):
            return Pair(pair.first - pair.second.first, [Pair(pair.first * pair.second.second, None, pair.note)])

    x, y = seeded((3, 8), (3, 8))
    executable = tilecast.compile(
        Model(), example_inputs=Pair(x, Pair(x, 3)), precision="f32", buckets={"batch": [1, 3]}
    )
    assert [port.name for port in executable.inputs] == ["pair_first", "pair_second_first"]
    assert [port.name for port in executable.outputs] == ["first", "second_0_first"]
    for rows in (1, 3):
        assert_close(tilecast.Runtime(executable).run(x[:rows], y[:rows]), [(x - y)[:rows], 3 * x[:rows]])


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_a_stock_model_returns_its_cache(family):
    torch.manual_seed(0)
    inputs = {"input_ids": torch.tensor([[3, 1, 4, 1, 5]])}
    if family == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=20, n_embd=16, n_layer=1, n_head=2))
    else:
        config = transformers.T5Config(vocab_size=20, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
        model, inputs["decoder_input_ids"] = transformers.T5ForConditionalGeneration(config), torch.tensor([[0, 7]])
    executable = tilecast.compile(model.eval(), example_inputs=inputs, precision="f32")
    names = [port.name for port in executable.outputs]
    outputs = dict(zip(names, tilecast.Runtime(executable).run(inputs), strict=True))
    with torch.no_grad():
        expected = model(**inputs)
    prefix, cache = next((name, each) for name, each in expected.items() if isinstance(each, transformers.Cache))
    if family == "t5":
        cache, prefix = cache.cross_attention_cache, f"{prefix}_cross_attention_cache"
    assert_close([outputs["logits"], outputs[f"{prefix}_layers_0_values"]], [expected.logits, cache.layers[0].values])


def test_a_llama_is_right_at_far_positions_in_default_precision():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=50, initializer_range=0.2, **sizes)
    ).eval()
    inputs = {"input_ids": torch.randint(50, (1, 8)), "position_ids": torch.arange(8)[None]}
    runtime = tilecast.Runtime(tilecast.compile(model, example_inputs=inputs))
    for start in (0, 1100, 30001):
        inputs["position_ids"] = start + torch.arange(8)[None]
        with torch.no_grad():
            expected = model(**inputs).logits
        assert (runtime.run(inputs)[0] - expected).norm() < 0.01 * expected.norm()


def test_a_mask_and_indices_together():
    mask = torch.tensor([True, False, True])

    def model(x, index):
        written = x.clone()
        written[mask, index] = 7.0
        return x[mask, index], x[mask, index[:1]], x[x[:, 0] > 0, index], x[[False, True, False], index], written

    x = X[0].abs() * (2 * mask[:, None] - 1)
    check(Call(model), (x, torch.tensor([5, -1])))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_nearest_interpolation_picks_pytorchs_pixels(mode, rank):
    ways = [{"scale_factor": each} for each in (1.05, 2.1, 0.7, 1 / 3)] + [{"size": each} for each in (41, 82)]
    ways = ways[: 6 if rank < 3 else 4]
    images = [torch.arange(4.0 * size**rank).reshape([1, 4, *[size] * rank]) for size in (3, 14)]
    images[0] = images[0].movedim(1, -1).contiguous().movedim(-1, 1)
    module = Call(lambda *xs: [interpolate(x, mode=mode, **way) for x, way in itertools.product(xs, ways)])
    outputs = import_model(module, None, images).interpret([each.numpy() for each in images])
    assert_close(map(torch.from_numpy, outputs), eager(module, images))


def checked_item(x):
    torch._check(x.sum().long().item() % 10 != 4)
    return x + 1


def checked_in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: one_hot(x.long(), 2).sum(-1) * x, lambda x: -x, (x,))


@pytest.mark.parametrize(
    "model", [lambda x: torch._assert_async(x.max() < 2, "too large") or x + 1, checked_item, checked_in_a_branch]
)
def test_an_assertion_on_data_traps(model):
    good = torch.tensor([1.0, 0.0])
    runtime = runtime_of(Call(model), good)
    with pytest.raises(tilecast.RunError, match="assert"):
        runtime.run(torch.tensor([2.0, 2.0]))
    assert_close(runtime.run(good), eager(Call(model), [good]))


def test_threads_import_at_once(tmp_path):
    module = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))
    torch.export.save(torch.export.export(module, X), tmp_path / "model.pt2")
    with ThreadPoolExecutor(4) as pool:
        runtimes = list(pool.map(runtime_of, [tmp_path / "model.pt2", module] * 3, [None, X] * 3))
    for runtime in runtimes:
        assert_close(runtime.run(*X), eager(module, X))


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (lambda x: x + torch.bincount(torch.tensor([-1, 7])).sum(), X),
        (lambda x: x.to_dense() + 1, (X[0].to_sparse(),)),
        (lambda x: x.tanh(), (X[0].to(torch.complex64),)),
        (lambda x: torch.from_numpy(x.numpy() * 2), X),
        (lambda _: None, X),
    ],
)
def test_pytorchs_own_errors_do_not_reach_the_user(model, inputs):
    with pytest.raises((tilecast.ModelError, tilecast.UnsupportedError)):
        tilecast.compile(Call(model), example_inputs=inputs)


@torch.library.custom_op("example::blend", mutates_args=())
def blend(x: torch.Tensor, share: float, y: torch.Tensor, gain: int = 2) -> tuple[torch.Tensor, torch.Tensor]:
    return x * share + y, x.sum(1) * gain


blend.register_fake(lambda x, *_, **__: (torch.empty_like(x), x.new_empty(len(x))))


def test_a_lowering_builds_a_custom_op_or_replaces_a_known_one():
    def by_name(x, y, *, share, gain):
        return x * share + y, x.reduce("add", [1]).reshape([3]) * gain

    module = Call(lambda x: blend(x, 0.25, x.exp()))
    with pytest.raises(tilecast.UnsupportedError, match=r"example\.blend"):
        runtime_of(module, X)
    for build in (by_name, lambda a, b, c, d: by_name(a, c, share=b, gain=d)):
        assert_close(runtime_of(module, X, passes=[Lowering("example.blend", build)]).run(*X), eager(module, X))
    for build, message in [(lambda x: x, "must take"), (lambda x, y, **_: (x, y), r"\[3, 8\]\], but the op gives")]:
        with pytest.raises(tilecast.InputError, match=message):
            runtime_of(module, X, passes=[Lowering("example.blend", build)])
    assert_close(runtime_of(nn.Mish(), X, passes=[Lowering("aten.mish", lambda x: -x)]).run(*X), [-X[0]])
