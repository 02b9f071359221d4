"""PyTorch's control flow, and its ops that run on the host."""

import pytest
import torch
import torchvision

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


class Detector(torch.nn.Module):
    """A YOLO-style head that drops weak boxes before its NMS."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Conv2d(3, 7, 4, 4)

    def forward(self, image):
        cells = self.head(image).flatten(2)[0].T.sigmoid()
        boxes = torch.cat([cells[:, :2] * 30, cells[:, :2] * 30 + cells[:, 2:4] * 20], 1)
        scores, classes = cells[:, 4:].max(1)
        strong = scores > 0.6
        boxes, scores, classes = boxes[strong], scores[strong], classes[strong].float()
        keep = torchvision.ops.nms(boxes + classes[:, None] * 100, scores, 0.3)[:20]
        return torch.cat([boxes[keep], scores[keep].view(-1, 1), classes[keep].view(-1, 1)], 1)


@pytest.mark.parametrize("chip", ["atom", "rebel100"])
@pytest.mark.parametrize("route", ["module", "onnx", "onnx from dynamo"])
def test_a_detector_with_its_nms(tmp_path, route, chip):
    torch.manual_seed(0)
    module, image = Detector().eval(), torch.randn(1, 3, 32, 32)
    if route == "module":
        executable = tilecast.compile(module, chip, precision="f32", example_inputs=(image,))
    else:
        torch.onnx.export(module, (image,), tmp_path / "detector.onnx", dynamo=route != "onnx", verbose=False)
        executable = tilecast.compile(tmp_path / "detector.onnx", chip, precision="f32")
    runtime = tilecast.Runtime(executable)
    expected = {gain: module(image * gain).detach() for gain in (2, 0.55, 0)}
    assert len(expected[2]) > len(expected[0.55]) > len(expected[0]) == 0
    for gain, right in expected.items():
        torch.testing.assert_close(torch.as_tensor(runtime.run((image * gain).numpy())[0]), right, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "tail", [torch.var, lambda kept: kept.softmax(0), lambda kept: kept / kept.shape[0] + kept.flip(0)]
)
def test_work_that_padding_could_spoil(tail):
    class Masked(torch.nn.Module):
        def forward(self, x):
            return tail(x[x > 0])

    x = torch.tensor([1, -2, 3, 0.5, -1, 7])
    executable = tilecast.compile(Masked().eval(), precision="f32", example_inputs=(x,))
    torch.testing.assert_close(tilecast.Runtime(executable).run(x)[0], Masked()(x))
