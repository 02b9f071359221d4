// Recurrent layers in one direction, unrolled. Gates are in ONNX's order: z r h for a GRU, and i o f c for an LSTM.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "graph/value.h"

namespace tilecast::compose {

inline constexpr int64_t kMaxUnrolledSteps = 16384;

// GruResetLast applies the reset gate after the matmul, as PyTorch does. LstmCoupled forgets what it takes in.
enum class Cell : uint8_t { Plain, Gru, GruResetLast, Lstm, LstmCoupled };

struct RecurrentLayer {
  Cell cell = Cell::Plain;
  Value input_weights;             // [gates * H, I]
  Value hidden_weights;            // [gates * H, H]
  std::optional<Value> biases;     // [2 * gates * H]: the input's, then the hidden state's
  std::optional<Value> peepholes;  // [3 * H], for an LSTM
  // One for Plain; for the gates and the candidate of a GRU; and for the output too of an LSTM.
  std::vector<std::function<Value(Value)>> activations;
  bool reverse = false;
};

struct RecurrentState {
  Value hidden;  // [N, H]
  Value memory;  // [N, H]; only an LSTM changes it
};

struct Unrolled {
  Value outputs;  // [T, N, H]
  RecurrentState last;
};

// x is [T, N, I]. Beyond a sequence's own length, its outputs are 0 and its state stands still.
Unrolled unroll(const Value& x, const RecurrentLayer& layer, const RecurrentState& initial,
                const std::optional<Value>& lengths);

}  // namespace tilecast::compose
