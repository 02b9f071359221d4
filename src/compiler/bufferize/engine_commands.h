// The commands for one chiplet's pieces: fetch the program, the weights and what is not resident; run; write back.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "compiler/bufferize/bufferize.h"
#include "compiler/bufferize/control_words.h"
#include "compiler/bufferize/list_builder.h"
#include "compiler/bufferize/resident_programs.h"

namespace tilecast {

class EngineCommands {
 public:
  EngineCommands(ListBuilder& builder, int32_t chiplet, const BufferingLimits& limits)
      : builder_(builder),
        chiplet_(chiplet),
        limits_(limits),
        resident_(builder, chiplet, limits.eagerness),
        page_words_(builder, limits.eagerness) {}

  // Every piece is announced before the first is added.
  void expect(const Op& op, const Piece& piece);
  void add(const Op& op, const Piece& piece);

 private:
  using Key = std::vector<int64_t>;
  // Something already fetched. The next piece may use it again, and so may later passes if it is kept.
  struct Copy {
    BufferId buffer{};
    bool is_kept = false;
    int64_t owner = 0;  // the same for copies that replace each other when a pass divides its work anew
    int32_t pass = 0;   // the last that used it
  };

  // Where the pieces for a routed kernel's groups all write. The last of them sends it on.
  struct RoutedResult {
    Access access;
    Task write_back;
    Use use;
  };

  // A queue's fetches for the chiplet's first op.
  struct Pace {
    std::optional<int32_t> latest;
    std::optional<int32_t> gate;  // that the other queue's next fetch waits for
  };

  void forget_stale_copies(const Piece& piece);
  // Returns the copy's buffer, and whether it still has to be filled.
  std::pair<BufferId, bool> copy_of(Key key, int64_t owner, Space space, int64_t bytes, const Piece& piece);
  int32_t program_of(const Tiling& tiling);
  End preload_program(int32_t program, const Piece& piece, Task& fetch);
  BufferId preload_weights(TensorId tensor, const Access& access, const std::vector<Box>& shares, const Piece& piece,
                           Task& fetch);
  Use stage_input(TensorId tensor, Access& access, const Piece& piece, Task& fetch);
  End fill_whole_copy(const Op& op, size_t input, Access& access, const Piece& piece, Task& fetch);
  std::vector<Use> gather_pools(const Op& op, Kernel& kernel, BufferId counts, Task& fetch);
  Use place_output(TensorId tensor, Access& access, Task& write_back, std::optional<BufferId> staged = {});
  void reuse_an_input(const Op& op);
  void emit_transfer(Task task);
  void emit_in_step(Task preload, Task fetch);
  void add_engine_piece(const Op& op, const Piece& piece);
  void add_indexed_transfer(const Op& op, const Piece& piece);
  // In routed_commands.cpp.
  void add_routed_piece(const Op& op, const Piece& piece);

  ListBuilder& builder_;
  int32_t chiplet_;
  BufferingLimits limits_;
  std::map<Key, Copy> copies_;
  std::map<BufferId, std::vector<Box>> unfilled_;  // of the copies that instalments fill
  int32_t group_ = -1;
  bool keeps_weights_ = false;  // of the present piece
  int64_t kept_bytes_ = 0;
  std::map<const Tiling*, int32_t> programs_;
  ResidentPrograms resident_;
  PageWords page_words_;
  std::optional<int32_t> last_engine_task_;
  std::optional<int32_t> last_launches_;  // nothing is fetched ahead across attention by blocks
  std::array<Pace, 2> paces_;             // of weights and of tensors
  RoutedResult routed_result_;
};

}  // namespace tilecast
