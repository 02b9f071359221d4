"""Traces as they are published and as spreadsheets save them, lists of requests, and drawn traffic."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilecast
from tilecast._cli.traffic_flags import TrafficFlags
from tilecast._serving.traffic import Request, mean_rate, read_requests, traffic

OWN = "arrival_s,prompt_tokens,new_tokens\n"
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
EXPECTED = [(0, 1200, 7), (2.5, 30, 1)]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "trace"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def plain(requests):
    return [each[:3] for each in requests]


@pytest.mark.parametrize(
    "text",
    [
        OWN + "0,1200,7\n2.5,30,1\n",
        AZURE + "2023-11-16 23:59:58.9799600,1200,7\n2023-11-17 00:00:01.4799600,30,1",
        AZURE + "2024-05-10 00:00:00+00:00,1200,7\n2024-05-09T18:30:02.5-05:30,30,1",
        AZURE + "11/16/2023 11:59:59 AM,1200,7\n11/16/2023 12:00:01.5 PM,30,1",
        AZURE + "01/02/2024 10:00:00,1200,7\n01/02/2024 10:00:02.5,30,1",
        AZURE + "31/01/2024 23:59:59,1200,7\n01/02/2024 00:00:01.5,30,1",
        AZURE + "16 Nov 2023 10:00:00,1200,7\n16 Nov 2023 10:00:02.5,30,1",
        "TIMESTAMP;ContextTokens;GeneratedTokens\n16.11.2023 10:00:00,0;1.200;7\n16.11.2023 10:00:02,5;30;1",
        "Timestamp,Session ID,Model,Request tokens,Response tokens,Log Type\n0,a,GPT-4,1200,7,x\n2.5,,GPT-4,30,1,x",
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,1200,7\n2.5,30,1",
        (
            '{"timestamp": 0, "input_length": 1200, "output_length": 7}\n\n'
            '{"output_length": 1.0, "timestamp": 2500, "input_length": "30"}'
        ),
        json.dumps([dict(zip(Request._fields, each, strict=False)) for each in EXPECTED], indent=1),
        '\ufeffTitle\r\n\r\nNew Tokens ,X,Arrival (s),Prompt Tokens\r\n7,"a\r\nb",0,"1,200"\r\n,,,\r\n1,,2.5,30\r\n',
        "sep=;\rarrival_s;prompt_tokens;new_tokens;\r0,0;1,2E+03;7,0;\r2,5;30;1;\r",
        "arrival_s\tprompt_tokens\tnew_tokens\n0\t1200.0\t7\n  \n2.5\t30\t1\n",
        OWN + "0,1200,7\n" + OWN + "2.5,30,1\n",
    ],
)
def test_each_spelling_gives_the_same_requests(saved, text):
    assert plain(read_requests(saved(text))) == EXPECTED


def test_unsorted_rows_keep_their_order_and_count_from_the_earliest(saved):
    path = saved(AZURE + "2023-11-17 00:00:04,1,1\n2023-11-16 23:59:59,2,1\n2023-11-17 00:00:00,3,1\n")
    assert plain(read_requests(path)) == [(5, 1, 1), (0, 2, 1), (1, 3, 1)]
    assert plain(traffic(path, num_prompts=2)) == [(0, 2, 1), (1, 3, 1)]
    assert plain(traffic(path, rate_scale=2)) == [(2.5, 1, 1), (0, 2, 1), (0.5, 3, 1)]
    assert plain(traffic(path, request_rate=4)) == [(0.5, 1, 1), (0, 2, 1), (0.1, 3, 1)]


def test_mooncake_keeps_its_prefixes(saved):
    path = saved('{"timestamp": 30, "input_length": 600, "output_length": 5, "hash_ids": [0, 14]}')
    assert read_requests(path) == [Request(0.03, 600, 5, (0, 14), 512)]


def test_burstgpt_leaves_out_the_requests_that_failed(saved):
    path = saved("Timestamp,Request tokens,Response tokens\n5,472,18\n45,0,0\n118,417,276\n")
    with pytest.warns(UserWarning, match=r"left out \(1, from line 3\)"):
        assert plain(read_requests(path)) == [(5, 472, 18), (118, 417, 276)]


def test_lengths_alone_arrive_at_once_or_at_a_rate(saved):
    path = saved("num_prefill_tokens,num_decode_tokens\n5,6\n7,8\n")
    with pytest.warns(UserWarning, match="has no times"):
        assert plain(read_requests(path)) == [(0, 5, 6), (0, 7, 8)]
    assert plain(traffic(path, request_rate=2, burstiness=math.inf)) == [(0, 5, 6), (0.5, 7, 8)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OWN + "0,5,5\n\n1,n/a,5", "line 4 .* 'n/a' for prompt_tokens"),
        (OWN + "0,5,0", "line 2 .* '0' for new_tokens"),
        (OWN + "0,5.5,1", "line 2 .* not a whole number"),
        (OWN + "-1,5,5", "line 2 .* '-1' for arrival_s"),
        (OWN + "nan,5,5", "line 2 .* 'nan' for arrival_s"),
        (OWN + "0,5", "line 2 .* no new_tokens"),
        (OWN + "0,1,200,5", "line 2 .* more cells than the header"),
        (OWN + '"1,200",5,5', "line 2 .* thousands mark or a decimal mark"),
        ("arrival_s;prompt_tokens;new_tokens\n5;5;5\n1.118;5;5", "line 3 .* thousands mark or a decimal mark"),
        ("arrival_s;prompt_tokens;new_tokens\n0;2.000;5", "line 2 .* thousands mark or a decimal mark"),
        (AZURE + "15:46.7,5,5", "line 2 .* not a date with a time"),
        (AZURE + "45246.76,5,5", "line 2 .* not a date with a time"),
        (AZURE + "11/16/2023 18:15,5,5", "line 2 .* lost its seconds"),
        (AZURE + "2023-02-28 18:15:00,5,5\n2023-02-30 18:15:00,5,5", "line 3 .* is not a day"),
        (AZURE + "01/02/2024 23:59:59,5,5\n02/02/2024 00:00:00,5,5", "line 3 .* day or its month first"),
        ('{"timestamp": 0, "input_length": 5, "output_length": 5}\n{"timestamp": 0,', "line 2 .* not JSON"),
        ('{"timestamp": 0, "input_length": true, "output_length": 5}', "line 1 .* True for input_length"),
        ('{"timestamp": 0, "input_length": 5, "output_length": 5, "hash_ids": [0.5]}', "line 1 .* for hash_ids"),
        ("TIMESTAMP,ContextTokens\n", "Azure's, but has no column GeneratedTokens"),
        ("arrival_s,prompt_tokens,new_tokens,New tokens\n", "two columns named new_tokens"),
        ("0,5,5\n", "no header of a trace"),
        (OWN, "holds no requests"),
        ("", "is empty"),
        (OWN.encode("utf-16"), "not text in UTF-8"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line_and_cause(saved, text, message):
    with pytest.raises(tilecast.FileError, match=message):
        read_requests(saved(text))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from([OWN, AZURE, "{", "["]), st.text('0123-:.,;"e \n\0{}[]', max_size=30))
def test_no_text_crashes_the_reader(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "any-trace"
    path.write_text(start + rest)
    try:
        requests = read_requests(path)
    except tilecast.FileError:
        return
    assert read_requests(requests) == requests


def test_a_list_is_checked_like_a_trace():
    good = {"arrival_s": np.float32(1), "prompt_tokens": np.int64(2), "new_tokens": 3, "ttft_ms": 4}
    assert read_requests([good]) == [Request(1, 2, 3)]
    for bad, message in [
        (good | {"new_tokens": 0}, "new_tokens must be at least 1"),
        (good | {"arrival_s": math.nan}, "arrival_s must be a number"),
        (good | {"prefix_hashes": [1]}, "hash_tokens must be at least 1"),
        ({"arrival_s": 0}, "there is no prompt_tokens"),
        (5, "expected a dict"),
    ]:
        with pytest.raises(tilecast.InputError, match=rf"requests\[1\]: {message}"):
            read_requests([good, bad])
    for bad in ([], good, None):
        with pytest.raises(tilecast.InputError, match="requests"):
            read_requests(bad)


@pytest.mark.parametrize("burstiness", [0.25, 1, 4])
def test_drawn_gaps_are_gamma_distributed(burstiness):
    requests = traffic(request_rate=20, num_prompts=20_000, burstiness=burstiness)
    gaps = np.diff([each.arrival_s for each in requests])
    assert mean_rate(requests) == pytest.approx(20)
    assert gaps.std() / gaps.mean() == pytest.approx(burstiness**-0.5, rel=0.04)


def test_drawn_lengths_follow_their_flags_and_their_seed():
    flags = {"random_input_len": 10, "random_output_len": 4, "random_range_ratio": 0.5, "random_prefix_len": 100}
    requests = traffic(**flags)
    assert len(requests) == 1000
    assert {each.prompt_tokens for each in requests} == set(range(105, 116))
    assert {each.new_tokens for each in requests} == set(range(2, 7))
    assert {(each.arrival_s, each.prefix_hashes, each.hash_tokens) for each in requests} == {(0, (0,), 100)}
    assert requests == traffic(**flags) != traffic(**flags, seed=1)


def test_mistaken_flags_are_named_as_flags(saved):
    path = saved(OWN + "0,5,5\n1,5,5")
    for flags, message in [
        (TrafficFlags(), "give --requests FILE"),
        (TrafficFlags(request_rate=0), "--request-rate must be a number above 0"),
        (TrafficFlags(request_rate=1e-12), "raise the rate"),
        (TrafficFlags(num_prompts=10**9), "--num-prompts must be at most"),
        (TrafficFlags(num_prompts=1, random_range_ratio=1), "--random-range-ratio must be below 1"),
        (TrafficFlags(path, random_input_len=5), "drop --random-input-len"),
        (TrafficFlags(path, request_rate=1, rate_scale=2), "drop --rate-scale"),
    ]:
        with pytest.raises(tilecast.InputError, match=message):
            flags.read()
    assert TrafficFlags(goodput=["ttft:2000 tpot:50", "e2el:9e3"]).goals_ms() == {"ttft": 2e3, "tpot": 50, "e2el": 9e3}
    for text in ("ttft", "itl:5", "ttft:2s", "ttft:-1", "ttft:1,ttft:2"):
        with pytest.raises(tilecast.InputError, match="--goodput"):
            TrafficFlags(goodput=[text]).goals_ms()
