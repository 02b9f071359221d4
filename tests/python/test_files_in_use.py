"""Files that change while Tilecast uses them, processes that fork, and signals during a save."""

import shutil
import signal

import numpy as np
import onnx
import pytest

import tilecast
from command_line import run_python
from language_models import FAMILIES, seeded_weights, write_checkpoint
from small_models import Builder


def scaled(factor, width=256):
    net = Builder()
    return net.model(net.op("MatMul", net.input("x", (1, width)), factor * np.eye(width, dtype=np.float32)))


@pytest.fixture
def folder(tmp_path):
    for name, factor in (("a", 2), ("b", 3)):
        tilecast.compile(scaled(factor)).save(tmp_path / f"{name}.tcast")
        onnx.save(scaled(factor), tmp_path / f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    return tmp_path


def printed_by(script, folder):
    """In a process of its own, since a failure would kill it or hang it."""
    header = "import os, shutil, signal, numpy as np, tilecast\nsignal.alarm(60)\nx = np.ones((1, 256), 'f')\n"
    result = run_python("-W", "ignore", "-c", header + script, cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("change", ["shutil.copyfile('b.tcast', 'a.tcast')", "os.truncate('a.tcast', 0)"])
def test_a_loaded_executable_keeps_its_values(folder, change):
    script = f"runtime = tilecast.Runtime(tilecast.load('a.tcast'))\n{change}\nprint(runtime.run(x)[0].mean())"
    assert printed_by(script, folder) == "2.0\n"


CHANGE_DURING_COMPILE = """
compile_graphs = tilecast._core.compile
def compile_after_a_change(*arguments, **keywords):
    {change}
    return compile_graphs(*arguments, **keywords)
tilecast._core.compile = compile_after_a_change
try:
    print({work})
except tilecast.FileError as error:
    print(error)
"""
COMPILE_AND_RUN = "tilecast.Runtime(tilecast.compile('a.onnx')).run(x)[0].mean()"


@pytest.mark.parametrize(
    ("change", "work", "expected"),
    [
        ("shutil.copy2('b.data', 'a.data')", COMPILE_AND_RUN, "a.data' changed while"),
        ("os.truncate('a.data', 0)", COMPILE_AND_RUN, "a.data' changed while"),
        ("os.truncate('a.data', 0)", "tilecast.check('a.onnx')", "a.data' changed while"),
        ("os.replace('b.data', 'a.data')", COMPILE_AND_RUN, "2.0"),
    ],
)
def test_weights_that_change_during_a_compile_are_noticed(folder, change, work, expected):
    assert expected in printed_by(CHANGE_DURING_COMPILE.format(change=change, work=work), folder)


def test_a_checkpoint_that_is_cut_during_a_compile_is_noticed(tmp_path):
    write_checkpoint(tmp_path, FAMILIES["llama"], seeded_weights(FAMILIES["llama"]))
    script = CHANGE_DURING_COMPILE.format(
        change="os.truncate('model.safetensors', 0)", work="tilecast.LLM('.', max_len=8)"
    )
    assert "model.safetensors' changed while" in printed_by(script, tmp_path)


def test_a_bus_error_elsewhere_still_ends_the_process(folder):
    script = """
import mmap, os, tilecast
tilecast.compile("a.onnx")
with open("b.data", "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
os.truncate("b.data", 0)
mapped[8192]
"""
    assert run_python("-c", script, cwd=folder).returncode == -signal.SIGBUS


def test_a_forked_child_can_call_a_runtime_that_was_busy(folder):
    script = """
import threading
runtime, entered, gate = tilecast.Runtime(tilecast.load("a.tcast"), threads=2), threading.Event(), threading.Event()
main = threading.current_thread()
while not entered.is_set():
    future = runtime.submit(x)
    future.add_done_callback(lambda _: threading.current_thread() is main or (entered.set(), gate.wait()))
    entered.wait(0.01)
pending = runtime.submit(x)
if os.fork() == 0:
    signal.alarm(20)
    print(runtime.submit(x).result()[0].mean(), runtime.run(x)[0].mean())
    try:
        pending.result()
    except tilecast.InputError as error:
        print(error)
    del runtime, pending
    raise SystemExit
assert os.wait()[1] == 0
gate.set()
print(pending.result()[0].mean())
"""
    expected = "2.0 2.0\nthis call was submitted before the process forked, and runs only in the parent\n2.0\n"
    assert printed_by(script, folder) == expected


def test_a_child_forked_in_the_middle_of_calls_gets_right_values(folder):
    script = """
runtime = tilecast.Runtime(tilecast.load("a.tcast"), threads=2)
for _ in range(10):
    futures = [runtime.submit(5 * x) for _ in range(20)]
    futures[1].result()
    if os.fork() == 0:
        signal.alarm(20)
        os._exit(int(runtime.run(x)[0].mean() + runtime.submit(x).result()[0].mean()))
    print(os.waitstatus_to_exitcode(os.wait()[1]), end="")
"""
    assert printed_by(script, folder) == "4" * 10


def test_sigterm_during_a_save_leaves_no_temporary_file(folder):
    (folder / "out").mkdir()
    shutil.copy(folder / "a.tcast", folder / "out")
    script = """
import os, signal, threading, tilecast
def stop_at_the_first_sign():
    while len(os.listdir("out")) < 2:
        pass
    os.kill(os.getpid(), signal.SIGTERM)
executable = tilecast.load("a.tcast")
executable._core.metadata = " " * 20_000_000
threading.Thread(target=stop_at_the_first_sign, daemon=True).start()
for _ in range(500):
    executable.save("out/a.tcast")
"""
    assert run_python("-c", script, cwd=folder).returncode == -signal.SIGTERM
    assert [path.name for path in (folder / "out").iterdir()] == ["a.tcast"]
    tilecast.load(folder / "out/a.tcast")
