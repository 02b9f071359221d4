"""A replica as the flags of `vllm serve`, with the plug-in vllm-rbln 0.12."""

import json
import shlex

from tilecast import _core
from tilecast._serving.planning.question import Question, Replica

LEAST_BLOCK = 1024  # of the vendor's flash attention


def runs_through_optimum(stack: _core.Stack) -> bool:
    """That path, ATOM's, is the one that prefills a prompt at a time. It has tensor parallelism alone."""
    return any(each.key == "scheduler.whole_prompts" and each.value for each in stack.settings)


def vllm_command(model: str, replica: Replica, question: Question) -> str | None:
    """For one replica. None unless the stack is vllm-rbln."""
    toml = replica.platform.stack_toml
    if toml is None or (stack := _core.parse_stack(toml)).name != "vllm-rbln":
        return None
    words: list[object] = ["vllm", "serve", model, "--max-model-len", question.max_len, "--max-num-seqs", replica.batch]
    words += ["--max-num-batched-tokens", replica.chunk, "--block-size", replica.block_size]
    words.append("--enable-prefix-caching" if question.prefix_cache else "--no-enable-prefix-caching")
    words += _optimum_flags(replica) if runs_through_optimum(stack) else _vllm_flags(replica)
    return shlex.join(map(str, words))


def _optimum_flags(replica: Replica) -> list[object]:
    words: list[object] = ["--model-impl", "optimum", "--rbln-num-devices-per-local-rank", replica.tensor]
    if len(replica.decode_batches) > 1:
        words += ["--rbln-optimum-overrides", json.dumps({"decoder_batch_sizes": replica.decode_batches[::-1]})]
    return words


def _vllm_flags(replica: Replica) -> list[object]:
    words: list[object] = ["--model-impl", "vllm", "--tensor-parallel-size", replica.tensor]
    if replica.pipeline > 1:
        words += ["--pipeline-parallel-size", replica.pipeline]
    if replica.expert:
        words.append("--enable-expert-parallel")
    formats = dict(replica.platform.formats)
    if formats.get("kv_precision") == "fp8":
        words += ["--kv-cache-dtype", "fp8"]
    if formats.get("precision") == "fp8":
        words.append("--rbln-use-w8a8")
    if len(replica.decode_batches) > 1:
        words += ["--rbln-decode-batch-bucket-strategy", "manual"]
        words += ["--rbln-decode-batch-bucket-manual-buckets", *replica.decode_batches]
    return words
