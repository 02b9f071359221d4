"""Model files as people have them: they load, or the error names the cause."""

import contextlib
import gc
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilecast
from onnx_text import interpret, parse
from tilecast._frontends.onnx import import_onnx
from tilecast._frontends.onnx.files import ModelFile

WEIGHTS = np.arange(600, dtype=np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def model(weights=WEIGHTS):
    return parse("g(float[1] x) => (float[] y) { y = Add(x, w) }", w=weights)


def save_external(folder, location=None):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(model(), path, save_as_external_data=True, location="weights")
    if location is not None:
        proto = onnx.load(path, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = location
        path.write_bytes(proto.SerializeToString())
    return path


def assert_runs(path):
    np.testing.assert_array_equal(interpret(path, np.ones(1, np.float32))[0], WEIGHTS + 1)


def test_a_path_with_spaces_and_accents(tmp_path):
    assert_runs(save_external(tmp_path / "mes modèles"))
    onnx.save(model(), tmp_path / "modèle 1.onnx")
    assert_runs(str(tmp_path / "modèle 1.onnx"))


@pytest.mark.parametrize("model_is_shared", [False, True])
def test_the_hugging_face_cache_with_blobs_that_repositories_share(tmp_path, model_is_shared):
    repository = tmp_path / "models--owner--name"
    snapshot = repository / "snapshots" / "revision" / "onnx"
    snapshot.mkdir(parents=True)
    save_external(repository / "blobs")
    for prefix, name in [("ab", "model.onnx"), ("cd", "weights")]:
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
        if name == "weights" or model_is_shared:
            (tmp_path / "blobs" / prefix).mkdir(parents=True)
            (repository / "blobs" / name).rename(tmp_path / "blobs" / prefix / "hash")
            (repository / "blobs" / name).symlink_to(f"../../blobs/{prefix}/hash")
    assert_runs(snapshot / "model.onnx")


def test_the_hugging_face_cache_of_links(tmp_path):
    save_external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights"):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / f"hash-of-{name}")
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/hash-of-{name}")
    assert_runs(tmp_path / "snapshot" / "model.onnx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing.onnx", None, "does not exist"),
        (".", None, "is a folder"),
        ("empty.onnx", b"", "is empty"),
        ("cut.onnx", model().SerializeToString()[:1000], "truncated"),
        ("notes.onnx", b"hello, world", "not an ONNX model"),
        ("pointer.onnx", LFS_POINTER, "git lfs pull"),
        ("model.rbln", b"\x00\x01", "vendor"),
        ("model.pt", b"PK\x03\x04....", "state dict"),
        ("model.pth", pickle.dumps({"weight": 1}), "state dict"),
        ("model.safetensors", b'\x10\0\0\0\0\0\0\0{"weight": {}}', "state dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_models(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(tilecast.FileError, match=message):
        import_onnx(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "message"), [(None, "does not exist"), (b"1234", "truncated"), (LFS_POINTER, "LFS")]
)
def test_damaged_external_data(tmp_path, content, message):
    path = save_external(tmp_path)
    (tmp_path / "weights").unlink()
    if content is not None:
        (tmp_path / "weights").write_bytes(content)
    with pytest.raises(tilecast.FileError, match=f"external data.*{message}"):
        import_onnx(path)


@pytest.mark.parametrize("location", ["{outside}", "../outside", "a/../../outside", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "outside").write_bytes(WEIGHTS.tobytes())
    path = save_external(tmp_path / "model", location.format(outside=tmp_path / "outside"))
    (tmp_path / "model" / "link").symlink_to("../outside")
    with pytest.raises(tilecast.FileError, match="absolute or leads out"):
        import_onnx(path)


def test_a_proto_cannot_find_its_external_data(tmp_path):
    with pytest.raises(tilecast.FileError, match="give the model's path"):
        import_onnx(onnx.load(save_external(tmp_path), load_external_data=False))


def test_a_tensor_with_too_few_bytes():
    damaged = model()
    damaged.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(tilecast.ModelError, match=r"'w'.*needs 2400 bytes, but has 4"):
        import_onnx(damaged)


def test_any_damaged_byte_gives_a_valid_graph_or_one_of_our_errors(tmp_path):
    text = "g(float[1,1,n] x) => (float[] y) { c = Conv <strides = [2]> (x, w) \n y = Softmax <axis = 2> (c) }"
    original = parse(text, w=np.ones((1, 1, 2), np.float32)).SerializeToString()
    refused = 0
    for at, byte in enumerate(original):
        for flip in (0x01, 0x10, 0x80):
            path = tmp_path / f"{at}-{flip}.onnx"
            path.write_bytes(original[:at] + bytes([byte ^ flip]) + original[at + 1 :])
            refused += 1
            with contextlib.suppress(
                tilecast.FileError, tilecast.ModelError, tilecast.UnsupportedError, tilecast.InputError
            ):
                import_onnx(path, {"n": 4}).verify()
                refused -= 1
    assert 0 < refused < 3 * len(original)


def test_weights_are_not_copied(tmp_path):
    path = tmp_path / "big.onnx"
    onnx.save(model(np.ones(16 << 20, np.float32)), path)
    script = """
import re, sys
sys.path.insert(0, sys.argv[2])
from tilecast._frontends.onnx import import_onnx
from tilecast._frontends.onnx.files import ModelFile
def peak_kib():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak_kib()
graph = import_onnx(sys.argv[1]).optimised()
print(peak_kib() - before)
"""
    growth_kib = int(subprocess.check_output([sys.executable, "-c", script, path, Path(tilecast.__file__).parents[1]]))
    assert growth_kib * 1024 < path.stat().st_size / 2


def test_a_dropped_executable_frees_its_file_without_a_collection(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(model(np.arange(100_000, dtype=np.float32)), path)

    def files_held():
        return sum(type(each) is ModelFile and each.path == path for each in gc.get_objects())

    gc.disable()
    try:
        tilecast.compile(path)
        assert files_held() == 0
    finally:
        gc.enable()
