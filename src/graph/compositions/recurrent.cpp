#include "graph/compositions/recurrent.h"

#include <algorithm>

#include "graph/bounded.h"
#include "graph/compositions/products.h"
#include "graph/control_flow.h"
#include "graph/size_table.h"
#include "support/counts.h"

namespace tilecast::compose {

using enum Arithmetic;

namespace {

class Stepper {
 public:
  explicit Stepper(const RecurrentLayer& layer) : layer_(layer), size_(layer.hidden_weights.extent(1)) {
    const bool is_gru = layer.cell == Cell::Gru || layer.cell == Cell::GruResetLast;
    const int64_t gates = layer.cell == Cell::Plain ? 1 : is_gru ? 3 : 4;
    const GraphBuilder& builder = layer.hidden_weights.builder();
    builder.require(
        layer.hidden_weights.shape() == Shape{gates * size_, size_} && layer.input_weights.extent(0) == gates * size_,
        "the weights do not hold {} gates of size {}", gates, size_);
    builder.require(std::ssize(layer.activations) == std::max<int64_t>(gates - 1, 1),
                    "the number of activations is wrong");
  }

  // The input's share of every gate, for all steps in one matmul. The hidden biases join it where they only add.
  Value project(const Value& x) const {
    Value projected = matmul(x, layer_.input_weights.move_axis(0, 1));
    if (!layer_.biases) return projected;
    return projected + (layer_.cell == Cell::GruResetLast ? bias(0) : bias(0) + bias(1));
  }

  RecurrentState step(const Value& projected, const RecurrentState& state) const {
    if (layer_.cell == Cell::Gru || layer_.cell == Cell::GruResetLast)
      return {gru(projected, state.hidden), state.memory};
    const Value gates = projected + matmul(state.hidden, layer_.hidden_weights.move_axis(0, 1));
    if (layer_.cell == Cell::Plain) return {layer_.activations[0](gates), state.memory};
    return lstm(gates, state.memory);
  }

 private:
  Value bias(int64_t which) const {
    return layer_.biases.value().reshape({2, layer_.hidden_weights.extent(0)}).slice(0, which, 1);
  }
  Value gate(const Value& gates, int64_t first, int64_t count = 1) const {
    return gates.slice(-1, first * size_, count * size_);
  }

  Value gru(const Value& projected, const Value& hidden) const {
    const bool reset_last = layer_.cell == Cell::GruResetLast;
    const Value weights = layer_.hidden_weights.move_axis(0, 1);
    Value recalled = matmul(hidden, reset_last ? weights : gate(weights, 0, 2));
    if (reset_last && layer_.biases) recalled = recalled + bias(1);
    const Value gates = layer_.activations[0](gate(projected, 0, 2) + gate(recalled, 0, 2));
    const Value reset = gate(gates, 1);
    const Value carried = reset_last ? reset * gate(recalled, 2) : matmul(reset * hidden, gate(weights, 2));
    const Value candidate = layer_.activations[1](gate(projected, 2) + carried);
    return candidate + gate(gates, 0) * (hidden - candidate);
  }

  RecurrentState lstm(const Value& gates, const Value& memory) const {
    const auto open = [&](int64_t which, const Value& seen) {
      const Value sum = gate(gates, which);
      return layer_.activations[0](layer_.peepholes ? sum + gate(*layer_.peepholes, which) * seen : sum);
    };
    const Value input = open(0, memory);
    const Value kept = (layer_.cell == Cell::LstmCoupled ? 1 - input : open(2, memory)) * memory;
    const Value next = kept + input * layer_.activations[1](gate(gates, 3));
    const Value output = open(1, next);
    return {output * layer_.activations[2](next), next};
  }

  const RecurrentLayer& layer_;
  int64_t size_;
};

// One step, which a sequence that has ended sits out.
Value advance(const Stepper& stepper, const Value& projected, const Value& time, const std::optional<Value>& lengths,
              RecurrentState& state) {
  const RecurrentState next = stepper.step(projected, state);
  if (!lengths) return (state = next).hidden;
  const Value running = time.convert(lengths->format()).apply(Less, *lengths).unsqueeze(1);
  state = {select(running, next.hidden, state.hidden), select(running, next.memory, state.memory)};
  return select(running, next.hidden, projected.scalar(0));
}

// Where the number of steps depends on data, the Command Processor counts them.
Unrolled loop_over_steps(const Value& projected, RecurrentLayer layer, const RecurrentState& initial,
                         std::optional<Value> lengths) {
  GraphBuilder& builder = projected.builder();
  const Value steps = size_along(projected, 0);
  Body body(builder, builder.layer_name());
  for (Value* weights : {&layer.input_weights, &layer.hidden_weights}) *weights = body.capture(*weights);
  for (std::optional<Value>* each : {&layer.biases, &layer.peepholes, &lengths}) {
    if (*each) *each = body.capture(**each);
  }
  Shape shape = initial.hidden.shape();
  shape.insert(shape.begin(), projected.extent(0));
  const Value trip = body.carry(steps.scalar(0));
  const Value outputs = body.carry(projected.scalar(0).broadcast(shape));
  RecurrentState state{body.carry(initial.hidden), body.carry(initial.memory)};
  const Value time = layer.reverse ? body.capture(steps) - 1 - trip : trip;
  const Value output = advance(Stepper(layer), body.capture(padded(projected)).gather(time), time, lengths, state);
  const Value written = outputs.with(body.builder()->scatter(outputs, time.reshape({1}), output.unsqueeze(0)));
  // As the size's own, the loop is timed without values at that size's bound.
  const LayerList layers = builder.layers();
  const ValueId root = builder.sizes().envelope(steps).root;
  const auto size = std::ranges::find(builder.graph().sizes, root, &Graph::Size::value);
  ensure(size != builder.graph().sizes.end(), "a count has no size");
  builder.set_layer(size_layer(size->name, size->bound));
  const std::vector<Value> last =
      loop(body, steps.scalar(0).apply(Less, steps), (trip + 1).apply(Less, body.capture(steps)),
           {trip + 1, written, state.hidden, state.memory}, projected.extent(0));
  builder.set_layers(layers);
  return {bounded(last[1], 0, steps), {last[2], last[3]}};
}

}  // namespace

Unrolled unroll(const Value& x, const RecurrentLayer& layer, const RecurrentState& initial,
                const std::optional<Value>& lengths) {
  const int64_t steps = x.extent(0);
  if (is_bounded(x, 0)) {
    if (is_bounded(x, 1)) refuse_bounded(x.builder(), "both the steps and the batch of a recurrent layer");
    return loop_over_steps(Stepper(layer).project(x), layer, initial, lengths);
  }
  if (steps > kMaxUnrolledSteps) {
    x.builder().refuse(ErrorKind::Unsupported,
                       fmt::format("it has {} steps, and the limit is {}", steps, kMaxUnrolledSteps));
  }
  const Stepper stepper(layer);
  if (steps == 0) return {initial.hidden.unsqueeze(0).slice(0, 0, 0), initial};
  const Value projected = stepper.project(x);
  RecurrentState state = initial;
  std::vector<Value> outputs;
  for (int64_t count = 0; count < steps; ++count) {
    const int64_t time = layer.reverse ? steps - 1 - count : count;
    const Value row = projected.slice(0, time, 1).squeeze(0);
    outputs.push_back(advance(stepper, row, x.indices({time}).reshape({}), lengths, state).unsqueeze(0));
  }
  if (layer.reverse) std::ranges::reverse(outputs);
  return {concat(outputs, 0), state};
}

}  // namespace tilecast::compose
