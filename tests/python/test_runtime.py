"""Asynchronous calls, threads, interruption, and profiles of real calls."""

import itertools
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

import small_models
import tilecast
from command_line import run_python
from language_models import LLAMA_70B
from reference import assert_same_bits
from small_models import seeded_inputs
from tilecast._compile import compile_graph
from tilecast._llm.decoder import build_decoder
from tilecast._llm.families import describe
from tilecast._llm.sizes import Sizes


@pytest.fixture(scope="module")
def executable():
    return tilecast.compile(small_models.encoder())


@pytest.fixture(scope="module")
def calls(executable):
    """Inputs, each with the outputs that a fresh runtime gives."""
    inputs = [seeded_inputs(executable, seed) for seed in range(12)]
    return [(each, tilecast.Runtime(executable).run(each)) for each in inputs]


@pytest.fixture(scope="module")
def slow_executable():
    """One call takes seconds."""
    return tilecast.compile(small_models.matmul_chain(2048, 1024, 100, shared=True))


def test_submitted_calls_end_in_order_with_their_own_outputs(executable, calls):
    runtime, ended = tilecast.Runtime(executable), []
    futures = [runtime.submit(inputs) for inputs, _ in calls]
    for index, future in enumerate(futures):
        assert isinstance(future, Future)
        future.add_done_callback(lambda _, index=index: ended.append((index, all(f.done() for f in futures[:index]))))
    runtime.run(calls[0][0])
    assert all(future.done() for future in futures)
    assert all(earlier_had_ended for _, earlier_had_ended in ended)
    for future, (_, expected) in zip(futures, calls, strict=True):
        assert_same_bits(future.result(), expected)


def test_submit_copies_its_inputs(executable, calls):
    runtime, futures = tilecast.Runtime(executable), []
    reused = seeded_inputs(executable, 0)
    for inputs, _ in calls:
        for name, array in inputs.items():
            reused[name][...] = array
        futures.append(runtime.submit(reused))
    for future, (_, expected) in zip(futures, calls, strict=True):
        assert_same_bits(future.result(), expected)


def test_several_threads_share_a_runtime(executable, calls):
    runtime = tilecast.Runtime(executable)
    ways = itertools.cycle([runtime.run, lambda inputs: runtime.submit(inputs).result()])
    with ThreadPoolExecutor(4) as pool:
        futures = [(pool.submit(next(ways), inputs), expected) for inputs, expected in calls * 3]
    for future, expected in futures:
        assert_same_bits(future.result(), expected)


def test_a_callback_may_call_the_runtime(executable, calls):
    runtime, chained = tilecast.Runtime(executable), Future()
    inputs, expected = calls[0]
    futures = [runtime.submit(inputs) for _ in range(20)]
    futures[10].add_done_callback(lambda _: chained.set_result(runtime.run(inputs)))
    assert_same_bits(chained.result(timeout=60), expected)


def test_a_cancelled_call_is_skipped_and_a_slow_callback_holds_up_no_run(executable, calls):
    runtime, entered, gate = tilecast.Runtime(executable), threading.Event(), threading.Event()
    inputs, expected = calls[0]
    main = threading.current_thread()

    def block_the_queue(_):
        if threading.current_thread() is not main:
            entered.set()
            gate.wait(60)

    while not entered.is_set():
        future = runtime.submit(inputs)
        future.add_done_callback(block_the_queue)
        future.result()
        entered.wait(1)
    assert_same_bits(runtime.run(inputs), expected)
    with runtime.profile() as profile:
        cancelled, kept = runtime.submit(inputs), runtime.submit(inputs)
        assert cancelled.cancel()
        gate.set()
    assert_same_bits(kept.result(timeout=0), expected)
    assert profile.summary()["calls"] == 1


def assert_ctrl_c_reaches(work):
    # Signals that wait for the work's end merge into one, so a third can only be handled during it.
    handled = itertools.count(1)

    def interrupt_the_third_time(*_):
        if next(handled) == 3:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt_the_third_time)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_reaches_a_running_call(slow_executable):
    runtime = tilecast.Runtime(slow_executable, threads=1)
    x = np.zeros(slow_executable.inputs[0].shape, np.float32)
    assert_ctrl_c_reaches(lambda: runtime.run(x))


def test_ctrl_c_reaches_the_compiler():
    module, _ = build_decoder(describe(LLAMA_70B), Sizes(1, 2048, 128, 0, LLAMA_70B["vocab_size"], 128), None)
    assert_ctrl_c_reaches(lambda: compile_graph(lambda: module, "atom", devices=16))


def test_python_runs_beside_a_call_and_exits_without_finishing_it(slow_executable, tmp_path):
    slow_executable.save(tmp_path / "slow.tcast")
    script = """
import atexit, time
atexit.register(lambda: print([future.cancelled() or bool(future.exception()) for future in futures]))
import numpy, tilecast
executable = tilecast.load("slow.tcast")
runtime = tilecast.Runtime(executable, threads=1)
futures = [runtime.submit(numpy.zeros(executable.inputs[0].shape, "float32")) for _ in range(3)]
time.sleep(0.1)
raise KeyboardInterrupt
"""
    result = run_python("-c", script, cwd=tmp_path)
    assert result.stdout == "[True, True, True]\n"
    assert result.stderr.endswith("KeyboardInterrupt\n")


def test_real_calls_take_the_time_that_timing_alone_predicts(executable, calls):
    runtime = tilecast.Runtime(executable)
    runtime.run(calls[0][0])
    with runtime.profile() as profile:
        runtime.run(calls[1][0])
        runtime.run(calls[2][0])
    runtime.run(calls[3][0])
    assert profile.commands() == tilecast.profile(executable, calls=2).commands()


@pytest.mark.parametrize(("asked", "in_flight"), [(None, 2), (1, 1), (3, 3)])
def test_a_profile_waits_for_submitted_calls(executable, calls, asked, in_flight):
    runtime = tilecast.Runtime(executable)
    with runtime.profile(asked) as profile:
        for inputs, _ in calls:
            runtime.submit(inputs)
    assert profile.commands() == tilecast.profile(executable, len(calls), in_flight).commands()


def test_a_profile_without_calls_says_so(executable):
    with tilecast.Runtime(executable).profile() as profile:
        pass
    with pytest.raises(tilecast.InputError, match="no call"):
        profile.summary()


def test_running_an_executable_loads_no_heavy_package(executable, tmp_path):
    executable.save(tmp_path / "model.tcast")
    script = """
import sys, tilecast
tilecast.Runtime(tilecast.load("model.tcast"))
print(sorted({"onnx", "onnxruntime", "rich", "torch", "typer"} & set(sys.modules)))
"""
    assert run_python("-c", script, cwd=tmp_path).stdout == "[]\n"
