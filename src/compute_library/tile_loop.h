// The frame of every engine program: a software pipeline over an engine's tiles.
//
// A *turn* is one tile of all the axes, the reduction axes changing fastest. In each round of the loop a stage with
// delay d works on the turn that the first stage had d rounds before, and one wait separates the rounds. So stages
// run side by side on their units, and a buffer needs one copy for each round that it is alive.
//
// With paging, the whole program runs once for each sequence of the share that has any keys.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "compute_library/assembler.h"
#include "compute_library/programs.h"

namespace tilecast {

// A tile in the scratchpad.
struct TileBuffer {
  Format format = Format::F32;
  Scalar address;
  Shape strides;  // in bytes, for each axis of the kernel
  int64_t copies = 1;
  int64_t copy_bytes = 0;
};

struct Turn {
  Scalar number;
  Scalar tile;       // of the parallel axes
  Scalar reduction;  // which of that tile's turns
  std::vector<Scalar> origin;
  std::vector<Scalar> extents;
};

struct Stage {
  int delay = 0;
  bool last_turn_only = false;  // of each tile
  std::function<void(const Turn&)> work;
};

class TileLoop {
 public:
  TileLoop(const Kernel& kernel, bool overlap_units, Tiling& tiling);

  // Emits the loop and completes the tiling. Stages are issued in the order given. The first must run on every turn and
  // call `end_round` before it issues anything, which lets its scalar work hide behind the round before.
  void run(const std::vector<Stage>& stages);
  void end_round();

  // Dense over `axes`, with `spare` more elements at the end of each innermost run.
  TileBuffer new_buffer(Format format, const AxisList& axes, int64_t copies, int64_t spare = 0);

  // Sets the index space of the instructions that follow.
  void enter(const AxisList& axes, const Turn& turn);
  // These return a tile register for the current index space. `index` picks one of the buffer's copies.
  uint8_t tile(const TileBuffer& buffer, Scalar index = 0);
  uint8_t operand(size_t index, const Turn& turn, std::optional<Format> read_as = std::nullopt);
  uint8_t immediate(const Term& term);
  // The buffer behind an operand that is not preloaded, and its copy for a turn.
  const TileBuffer& operand_buffer(size_t index) const { return operands_[index].buffer; }
  Scalar operand_copy(size_t index, const Turn& turn) const;

  void load(size_t input, const Turn& turn);
  void store(const Turn& turn);
  void map(Arithmetic op, uint8_t result, std::span<const uint8_t> sources);
  void map(Arithmetic op, uint8_t result, std::initializer_list<uint8_t> sources);
  // A Mac or a Reduce.
  void fold(Opcode opcode, Arithmetic op, uint8_t result, uint8_t source, std::optional<uint8_t> factor,
            bool accumulate);

  // The buffers asked for, and the vector work since the last call.
  const std::vector<BufferRequest>& requests() const { return requests_; }
  std::vector<VectorPass> take_passes() { return std::exchange(passes_, {}); }

  Assembler& code() { return code_; }
  Scalar turns_per_tile() const { return turns_per_tile_; }

 private:
  struct Operand {
    TileBuffer buffer;
    Shape dim_strides;
    bool changes = false;  // between turns
  };
  struct Route {
    uint8_t shared = 0;
    uint8_t scratchpad = 0;
  };

  Scalar parameter(const ParameterSpec& spec);
  Scalar extent_of_share(int axis);
  Scalar keys_of_sequence();
  uint8_t new_tile_register();
  uint8_t describe(Format format, Scalar address, const std::vector<Scalar>& strides);
  void reserve(TileBuffer& buffer, int64_t bytes);
  void lay_out_operand(size_t index);
  Scalar copy_address(const TileBuffer& buffer, Scalar index);
  uint8_t register_for(const TileBuffer& buffer);
  Route aim(size_t index, const Turn& turn);
  void locate(Turn& turn, Scalar number, int first_axis, int end_axis);
  void run_rounds(const std::vector<Stage>& stages);
  void run_stage(const Stage& stage, Scalar number);

  const Kernel& kernel_;
  bool overlap_units_;
  Tiling& tiling_;
  Assembler code_;
  std::vector<Scalar> parameter_values_;
  std::vector<Scalar> share_;
  std::vector<Scalar> tile_counts_;
  Scalar sequence_ = 0;  // within the share
  Scalar turns_per_tile_ = 1;
  Scalar turns_ = 1;
  std::vector<Operand> operands_;
  AxisList space_;
  std::vector<BufferRequest> requests_;
  std::vector<VectorPass> passes_;
  AxisList entered_;  // the space, with its axes of extent 1
  std::map<std::vector<int64_t>, uint8_t> tile_registers_;
  int next_tile_register_;
  int next_immediate_ = 0;
};

}  // namespace tilecast
