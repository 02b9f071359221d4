"""The endpoint, as OpenAI's own client and plain HTTP see it. Each server is a process of its own, on loopback."""

import http.client
import json
import queue
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

import tilecast
from command_line import environment, run_python
from language_models import BEGIN, FAMILIES, write_checkpoint, write_config, write_tokenizer
from tilecast import _core
from tilecast._serving.endpoint.driver import Driver, Order
from tilecast._serving.endpoint.texts import FILLER, ReplyText, Texts

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions

KEY = "secret"
SLOW = {"host.call_us": 20_000}  # so that a step takes 20 ms
HI = [{"role": "user", "content": "hi"}]


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    client: openai.OpenAI

    def send(self, method, path, body=None, key=KEY, **options):
        """The open connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, {"Authorization": f"Bearer {key}"}, **options)
        return connection

    def ask(self, *request, **options):
        with closing(self.send(*request, **options)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metrics(self):
        families = text_string_to_metric_families(self.ask("GET", "/metrics")[1])
        return {sample.name: sample.value for family in families for sample in family.samples}

    def wait_for(self, running, waiting):
        deadline = time.monotonic() + 30
        while [(now := self.metrics())[f"vllm:num_requests_{each}"] for each in ("running", "waiting")] != [
            running,
            waiting,
        ]:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return now


@contextmanager
def serving(model, flags):
    command = [sys.executable, "-m", "tilecast", "serve", model, "--port=0", "--served-model-name=m", *flags.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as process:
        try:
            url = next((line.split()[-1] for line in process.stdout if line.startswith("Serving")), None)
            assert url, process.stderr.read()
            assert urlsplit(url).hostname == "127.0.0.1"
            with openai.OpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=60) as client:
                yield Server(process, urlsplit(url).port, client)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("llm"), FAMILIES["llama"] | {"vocab_size": BEGIN + 1})
    write_tokenizer(folder)
    return folder


@pytest.fixture(scope="module")
def llm(folder):
    return tilecast.LLM(folder, batch=2, max_len=96, precision="f32")


@pytest.fixture(scope="module")
def real(folder):
    with serving(folder, "--batch 2 --max-len 96 --precision f32") as server:
        yield server


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("config"), FAMILIES["llama"] | {"max_position_embeddings": 4096})


def filler_server(config):
    slow = " ".join(f"--set {key}={value}" for key, value in SLOW.items())
    return serving(config, f"--timing-only --max-len 4096 --max-queue 1 --max-body-bytes 2000 --api-key {KEY} {slow}")


@pytest.fixture(scope="module")
def filler(config):
    with filler_server(config) as server:
        yield server


def test_tokens_are_those_of_generate_whatever_else_runs(real, llm):
    prompts = ["a", "héllo there", "b" * 40, "four", "and a fifth"]

    def complete(prompt):
        return real.client.completions.create(model="m", prompt=prompt, max_tokens=12, temperature=0).choices[0].text

    with ThreadPoolExecutor(len(prompts)) as pool:
        assert list(pool.map(complete, prompts)) == llm.generate(prompts, 12)
    both = real.client.completions.create(model="m", prompt=prompts[:2], max_tokens=12, temperature=0)
    assert [each.text for each in both.choices] == llm.generate(prompts[:2], 12)
    assert both.usage.completion_tokens == 24


def test_a_chat_streams_the_same_text_with_its_usage_and_times(real, llm):
    parts = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
    request = {"model": "m", "max_completion_tokens": 9, "temperature": 0}
    whole = real.client.chat.completions.create(messages=HI, **request)
    *chunks, last = real.client.chat.completions.create(
        messages=parts, stream=True, stream_options={"include_usage": True}, **request
    )
    assert whole.choices[0].message.content == llm.generate(HI, 9)
    assert "".join(each.choices[0].delta.content for each in chunks) == llm.generate(HI, 9)
    assert [each.choices[0].finish_reason for each in chunks] == [None] * 8 + ["length"]
    assert chunks[0].choices[0].delta.role == "assistant"
    prompt_tokens = len(llm._tokenizer.encode(HI))
    assert (last.choices, last.usage) == ([], whole.usage)
    assert (whole.usage.prompt_tokens, whole.usage.total_tokens) == (prompt_tokens, prompt_tokens + 9)
    (alone,) = llm.simulate([{"arrival_s": 0, "prompt_tokens": prompt_tokens, "new_tokens": 9}]).requests
    for key in ("ttft_ms", "tpot_ms", "e2el_ms"):
        assert whole.simulated[key] == pytest.approx(alone[key], rel=0.02)
        assert last.simulated[key] == pytest.approx(alone[key], rel=0.02)


def test_sampling_follows_its_seed(real, llm):
    def sampled(**options):
        return [each.text for each in real.client.completions.create(model="m", prompt="a", **options).choices]

    assert sampled(seed=3, top_p=0.9, temperature=1.5) == [llm.generate("a", 16, seed=3, top_p=0.9, temperature=1.5)]
    assert sampled(extra_body={"top_k": 1}) == [llm.generate("a", 16)]
    assert len(set(sampled(seed=3, n=3))) == 3


def test_a_stop_string_ends_the_reply_before_it(real, llm):
    text = llm.generate("stop", 30)
    stop = next(text[at : at + 2] for at in range(3, len(text)) if text[at : at + 2].isascii())
    reply = real.client.completions.create(model="m", prompt="stop", max_tokens=30, temperature=0, stop=["@@@", stop])
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (text.partition(stop)[0], "stop")
    assert reply.usage.completion_tokens < 30


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.text("ab", max_size=3), min_size=1, max_size=8), st.text("ab", min_size=1, max_size=4))
def test_no_part_of_a_stop_string_is_sent(pieces, stop):
    class Scripted(ReplyText):
        def _piece(self, token, **_):
            return pieces[token]

    reply, sent = Scripted(Texts(None, 1, is_filler=True), [], [stop]), ""
    for token in range(len(pieces)):
        if not reply.is_stopped:
            sent += reply.add(token, is_last=token == len(pieces) - 1)
    assert (sent, reply.is_stopped) == ("".join(pieces).partition(stop)[0], stop in "".join(pieces))


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("completions", "{", 400, "Invalid JSON"),
        ("completions", "[" * 100_000, 400, "Invalid JSON"),
        ("completions", '{"prompt": "\\ud800"}', 400, "Invalid JSON"),
        ("completions", {}, 400, "prompt: Field required"),
        ("completions", {"prompt": []}, 400, "empty"),
        ("completions", {"prompt": [999]}, 400, "token id"),
        ("completions", {"prompt": "a", "max_tokens": 0}, 400, "max_tokens: "),
        ("completions", {"prompt": "a", "max_tokens": 96, "stream": True}, 400, "maximum context length is 96"),
        ("completions", {"prompt": "a", "temperature": -1}, 400, "temperature: "),
        ("completions", {"prompt": "a", "presence_penalty": 1}, 400, "does not support presence_penalty"),
        ("completions", {"prompt": ["a", "b"], "n": 100}, 400, "200 choices"),
        ("completions", {"prompt": "a", "model": "other"}, 404, "'other' does not exist"),
        ("chat/completions", {"messages": []}, 400, "messages: "),
        ("chat/completions", {"messages": [{"role": "tool", "content": "a"}]}, 400, "no tools here"),
        ("chat/completions", {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "'text'"),
        ("embeddings", {}, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_have_openais_form(real, path, body, status, words):
    got, text = real.ask("POST", f"/v1/{path}", body)
    error = json.loads(text)["error"]
    assert (got, error.keys()) == (status, {"message", "type", "param", "code"})
    assert words in error["message"]


def test_filler_is_marked_and_never_comes_before_its_simulated_time(filler, config):
    started = time.monotonic()
    stream = filler.client.completions.create(model="m", prompt="one two, three", max_tokens=10, stream=True)
    chunks, seen_ms = zip(*((chunk, 1000 * (time.monotonic() - started)) for chunk in stream), strict=True)
    assert [each.choices[0].text for each in chunks] == [FILLER] * 10
    same = tilecast.LLM(config, tilecast.target("atom", SLOW), max_len=4096)
    (alone,) = same.simulate([{"arrival_s": 0, "prompt_tokens": 4, "new_tokens": 10}]).requests
    times = {key: pytest.approx(alone[key], rel=0.02) for key in ("ttft_ms", "tpot_ms", "e2el_ms")}
    assert chunks[-1].simulated == {**times, "filler": True}
    assert seen_ms[0] >= chunks[-1].simulated["ttft_ms"] > 20
    assert seen_ms[-1] >= chunks[-1].simulated["e2el_ms"]


def test_the_key_and_the_size_of_a_body(filler):
    assert [each.id for each in filler.client.models.list()] == [filler.client.models.retrieve("m").id] == ["m"]
    with pytest.raises(openai.AuthenticationError):
        filler.client.with_options(api_key="wrong").chat.completions.create(model="m", messages=HI)
    assert [filler.ask("GET", path, key="é")[0] for path in ("/v1/models", "/health")] == [401, 200]
    assert filler.ask("POST", "/v1/completions", {"prompt": "a" * 2000})[0] == 413
    assert filler.ask("POST", "/v1/completions", iter([b" " * 2001]), encode_chunked=True)[0] == 413


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(filler, stream):
    before, long = filler.wait_for(0, 0), {"prompt": "a", "max_tokens": 4000, "stream": stream}
    with closing(filler.send("POST", "/v1/completions", long)):
        filler.wait_for(1, 0)
        with closing(filler.send("POST", "/v1/completions", long)):
            assert filler.wait_for(1, 1)["vllm:kv_cache_usage_perc"] > 0
            with pytest.raises(openai.RateLimitError):
                filler.client.completions.create(model="m", prompt="a")
        filler.wait_for(1, 0)
    assert filler.wait_for(0, 0)["vllm:kv_cache_usage_perc"] == 0
    assert filler.client.chat.completions.create(model="m", messages=HI, max_tokens=2).usage.total_tokens == 3
    after, name = filler.metrics(), "vllm:e2e_request_latency_seconds_count"
    assert after[name] == before[name] + 1


def test_sigterm_ends_the_open_requests_and_then_the_server(config):
    with filler_server(config) as server:
        stream = server.client.completions.create(model="m", prompt="a", max_tokens=4000, stream=True)
        next(stream)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert server.process.wait(30) == 0
        assert "Traceback" not in server.process.stderr.read()


def test_it_warns_when_it_falls_behind(config):
    llm, told = tilecast.LLM(config, max_len=64), queue.SimpleQueue()

    def serve_slowly():
        with closing(Driver(lambda: llm._engine(False), is_paced=True)) as driver:
            driver.add(Order([1], 1, _core.GenerateOptions(), time.monotonic(), lambda _: told.put(time.sleep(0.3))))
            told.get(), told.get()

    with pytest.warns(UserWarning, match="cannot keep up"):
        serve_slowly()


def test_what_cannot_be_served_is_refused_at_the_start(config):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flag, words in (("--port=0", "Add --timing-only"), (f"--port={taken.getsockname()[1]}", "cannot listen")):
            result = run_python("-m", "tilecast", "serve", config, flag)
            assert (result.returncode, result.stderr.count("\n")) == (1, 1)
            assert words in result.stderr
