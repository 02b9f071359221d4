"""Mixtures of experts: a router that chooses, and the experts' MLPs."""

from dataclasses import dataclass
from typing import NamedTuple

from tilecast._core import Arithmetic, Value
from tilecast._llm.blocks import WHOLE, Blocks, Stack, part_of
from tilecast._llm.config import Settings
from tilecast._llm.experts import Linear, mix_experts, top_k
from tilecast._llm.families.layers import Activation, Mlp, read_activation, silu

_MAX_EXPERTS = 1 << 14
_LEAST_TOTAL = 1e-20


class Choice(NamedTuple):
    """Each is [tokens, picks]."""

    weights: Value
    indices: Value


def normalised(weights: Value) -> Value:
    return weights / weights.reduce(Arithmetic.ADD, [-1]).apply(Arithmetic.MAX, _LEAST_TOTAL)


def softmax_choice(logits: Value, picks: int, *, among_chosen: bool) -> Choice:
    """The logits choose, since two of them may differ where their rounded probabilities do not."""
    if among_chosen:
        chosen, indices = top_k(logits, picks)
        return Choice(chosen.softmax([-1]), indices)
    return Choice(*top_k(logits.softmax([-1]), picks, by=logits))


@dataclass(frozen=True)
class Experts:
    """Gated MLPs, of which each token takes `picks`. A checkpoint may hold them apart or fused."""

    count: int
    picks: int
    width: int
    activation: Activation = silu
    names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")  # when they are apart
    inputs_first: bool = False  # as for `Stack`
    interleaved: bool = False  # a fused tensor's outputs are gate, up, gate, up...
    bias: bool = False
    weighs_inputs: bool = False  # in place of the results

    def __call__(self, blocks: Blocks, name: str, x: Value, choice: Choice) -> Value:
        hidden, width = x.extent(-1), self.width
        halves = (slice(0, None, 2), slice(1, None, 2)) if self.interleaved else (slice(width), slice(width, None))
        places = [*(("gate_up_proj", 2 * width, half) for half in halves), ("down_proj", hidden, WHOLE)]

        def expert(rows: Value, linear: Linear) -> Value:
            def project(which: int, inputs: Value) -> Value:
                own, (fused, outputs, part) = self.names[which], places[which]
                blocks.builder.set_layer(f"{name}.{own}")
                stack = Stack(f"{name}.{{}}.{own}", f"{name}.{fused}", outputs, part, self.inputs_first)
                bias = part_of(blocks.weight(f"{stack.fused}_bias", self.count, outputs), part) if self.bias else None
                return linear(inputs, blocks.matrices(stack, self.count, inputs.extent(-1)), bias)

            results = project(2, self.open(project(0, rows), project(1, rows)))
            blocks.builder.set_layer(name)
            return results

        blocks.builder.set_layer(name)
        return mix_experts(
            x,
            choice.indices,
            choice.weights,
            self.count,
            expert,
            weighs_inputs=self.weighs_inputs,
            banks=blocks.expert_banks,
        )

    def open(self, gate: Value, up: Value) -> Value:
        return self.activation(gate) * up


def expert_sizes(
    settings: Settings, count_key: str, width_key: str, picks_key: str = "num_experts_per_tok"
) -> tuple[int, int, int]:
    count = settings.size(count_key, highest=_MAX_EXPERTS)
    return count, settings.size(picks_key, highest=count), settings.size(width_key)


def read_experts(settings: Settings, count_key: str, width_key: str) -> Experts:
    return Experts(*expert_sizes(settings, count_key, width_key), read_activation(settings))


@dataclass(frozen=True)
class Mixture:
    """Experts behind a softmax, and perhaps a shared expert behind a sigmoid."""

    experts: Experts
    normalises: bool = True  # the chosen experts' weights add up to 1
    shared: Mlp | None = None

    def __call__(self, blocks: Blocks, name: str, x: Value) -> Value:
        logits = blocks.linear(f"{name}.gate", x, self.experts.count)
        choice = softmax_choice(logits, self.experts.picks, among_chosen=self.normalises)
        routed = self.experts(blocks, f"{name}.experts", x, choice)
        if self.shared is None:
            return routed
        opened = blocks.linear(f"{name}.shared_expert_gate", x, 1).apply(Arithmetic.SIGMOID)
        return routed + self.shared(blocks, f"{name}.shared_expert", x) * opened
