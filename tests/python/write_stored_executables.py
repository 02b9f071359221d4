"""Fills a new folder of tests/fixtures with executables, each beside its inputs and a reference's outputs.

Run it once for each format version: `PYTHONPATH=tests/python python -m write_stored_executables FOLDER`.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import tilecast
from language_models import FAMILIES, reference_logits, seeded_weights, write_checkpoint, write_tokenizer
from onnx_text import parse
from reference import reference_outputs

RANDOM = np.random.default_rng(0)

# Convolution, pooling, a gather, attention, a norm, a loop and a branch.
NETWORK = """network (float[1,8,16,16] image, int64[64] ids, bool flag) => (float[64,32] y) {
    a = Conv <pads = [1, 1, 1, 1]> (image, filters)
    b = Relu (a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    keys = Reshape (c, by_channel)
    queries = Gather (square, ids)
    values = Transpose (keys)
    scores = MatMul (queries, keys)
    shares = Softmax (scores)
    mixed = MatMul (shares, values)
    normal = LayerNormalization (mixed, gain)
    turned = Loop (two, yes, normal) <body = step (int64 i, bool p, float[64,32] u) => (bool q, float[64,32] v) {
        q = Identity (p) \n t = MatMul (u, square) \n v = Tanh (t) }>
    y = If (flag) <
        then_branch = e () => (float[64,32] r) { r = Erf (turned) },
        else_branch = f () => (float[64,32] s) { s = Neg (turned) }>
}"""
PRODUCTS = "products (float[8,32] x) => (float[8,32] y) { a = MatMul (x, w) \n b = Relu (a) \n y = MatMul (b, w) }"
HOST_OPS = """host_ops (float[1,2,4,4] x, float[1,6,4] boxes, float[1,1,6] scores, int64[6] ids, int64[2,1] rows) => (
        float[1,2,4,2] best, int64[1,n] places, int64[m] distinct, int64[6] scattered, float[6,4] replaced,
        int64[k,3] kept, float[1,2,2,2] aligned, float[1,2,3,2] sampled, float[1,2] determinants, int64[1] total) {
    best, order = TopK (x, two)
    places = NonZero (ids)
    distinct = Unique (ids)
    scattered = ScatterElements <reduction = "add"> (ids, ids, ids)
    table = Squeeze (boxes, zero)
    replaced = ScatterND (table, rows, fresh)
    kept = NonMaxSuppression (boxes, scores, two, overlap)
    aligned = RoiAlign <output_height = 2, output_width = 2> (x, region, zero)
    sampled = GridSample (x, grid)
    determinants = Det (x)
    labels = Gather (ids, order)
    both = Concat <axis = 0> (labels, order)
    squares = Mul (both, both)
    sum = ReduceSum (squares)
    total = Reshape (sum, one)
}"""


def normal(*shape, spread=1.0):
    return RANDOM.normal(0, spread, shape).astype(np.float32)


def store(path, model, inputs, *system, **options):
    tilecast.compile(model, *system, **options).save(path.with_suffix(".tcast"))
    (outputs,) = reference_outputs(model, inputs)
    names = [output.name for output in model.graph.output]
    np.savez_compressed(path.with_suffix(".npz"), **inputs, **dict(zip(names, outputs, strict=True)))


def store_models(folder):
    weights = {"filters": normal(32, 8, 3, 3, spread=0.1), "square": normal(32, 32, spread=0.2), "gain": normal(32)}
    network = parse(NETWORK, **weights, by_channel=np.array([32, 64]), two=np.array(2), yes=np.array(True))
    inputs = {"image": normal(1, 8, 16, 16), "ids": RANDOM.integers(32, size=64), "flag": np.array(True)}
    store(folder / "network-dlf16", network, inputs, "atom")

    products, inputs = parse(PRODUCTS, w=normal(32, 32, spread=0.2)), {"x": normal(8, 32)}
    store(folder / "products-int8", products, inputs, "atom", precision="int8", calibration=[inputs])
    store(folder / "products-fp8", products, inputs, "rebel100", precision="fp8", calibration=[inputs])
    store(folder / "products-int4", products, inputs, "atom", weights="int4")

    counts = {name: np.array([count]) for count, name in enumerate(("zero", "one", "two"))}
    region, overlap = np.array([[0, 0.5, 3, 3]], np.float32), np.array([0.3], np.float32)
    host_ops = parse(HOST_OPS, **counts, region=region, overlap=overlap, fresh=normal(2, 4), grid=normal(1, 3, 2, 2))
    inputs = {"x": normal(1, 2, 4, 4), "boxes": normal(1, 6, 4), "scores": normal(1, 1, 6)}
    inputs |= {"ids": np.array([3, 0, 3, 5, 0, 1]), "rows": np.array([[4], [1]])}
    store(folder / "host-ops-f32", host_ops, inputs, "atom", precision="f32", host="faster")


def store_labelled_model(folder):
    """It has all that reports read: a name, modules, and a diagram in which so many layers are joined."""
    steps = [f"[product{at}] x{at + 1} = MatMul (x{at}, w)" for at in range(40)]
    text = "chain (float[8,16] x0) => (float[8,16] x40) {\n" + "\n".join(steps) + "\n}"
    random = np.random.default_rng(1)
    chain = parse(text, w=np.linalg.qr(random.normal(size=(16, 16)))[0].astype(np.float32))
    for at, node in enumerate(chain.graph.node):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", f"blocks.{at}", node.name]))
    inputs = {"x0": random.normal(size=(8, 16)).astype(np.float32)}
    store(folder / "labelled-f32", chain, inputs, "atom", precision="f32")


def store_language_model(folder):
    """Its caches are sharded over the chiplets of two devices."""
    config = FAMILIES["llama"] | {"vocab_size": 257, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = write_checkpoint(Path(scratch), config)
        codec = write_tokenizer(checkpoint)
        llm = tilecast.LLM(checkpoint, "rebel100", devices=2, max_len=32, precision="f32", chunk=4)
    llm.save(folder / "llama.tcast")
    tokens = codec.encode("[user] héllo\n[assistant]").ids
    for _ in range(5):
        tokens.append(int(reference_logits(config, seeded_weights(config), tokens)[-1].argmax()))
    logits = reference_logits(config, seeded_weights(config), tokens[:-1])[-5:]
    np.savez_compressed(
        folder / "llama.npz", logits=logits.astype(np.float32), text=json.dumps(codec.decode(tokens[-5:]))
    )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    store_models(Path(sys.argv[1]))
    store_labelled_model(Path(sys.argv[1]))
    store_language_model(Path(sys.argv[1]))
