// What bufferization keeps track of: each tensor's buffer, each chiplet's clock, and the commands so far.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "compiler/ir/command_list.h"
#include "compiler/ir/piece_graph.h"

namespace tilecast {

// One side of a transfer. Offset and strides are in bytes.
struct End {
  BufferId buffer{};
  int64_t offset = 0;
  Shape strides;
  Box box;  // as in a Use
};

// Task DMA's channels, as far as the target has that many.
enum class Channel : uint8_t { Fetch, WriteBack, Exchange };

class ListBuilder {
 public:
  ListBuilder(const PieceGraph& pieces, const Target& target, int32_t devices);

  // Later calls are for this piece. The clock ticks on each chiplet that it touches, unless it is joined.
  void begin(size_t piece);
  int64_t now(int32_t chiplet) const { return ticks_[chiplet]; }

  BufferId new_buffer(Space space, int32_t chiplet, int64_t bytes, Buffer::Role role = Buffer::Role::Tensor);
  BufferId home(TensorId tensor);
  // Lets a result overwrite `input`, if this piece is the last to use that and the first to use the result.
  bool try_in_place(TensorId result, TensorId input);
  int32_t program_number(const Program& program);

  // An access to a tensor's home as the end of a transfer, with one stride for each of the access's dimensions.
  End end_of(TensorId tensor, const Access& access);
  // All of a buffer that holds just these elements.
  static End dense_end(BufferId buffer, const Shape& counts, Format format);

  Task new_task(CommandKind kind, int32_t chiplet, Work work, int32_t channel = 0) const;
  Task new_task_dma(int32_t chiplet, Channel channel) const;
  // With `indexed`, the first loop stays the outermost, for run-time offsets.
  Segment& add_segment(Task& task, const End& source, const End& destination, const Shape& counts,
                       int64_t element_bytes, bool indexed = false);
  int32_t emit(Task task);

  const OpGraph& graph() const { return pieces_.graph; }
  const Target& target() const { return target_; }
  CommandList& list() { return list_; }

 private:
  const PieceGraph& pieces_;
  const Target& target_;
  size_t piece_ = 0;
  bool is_joined_ = false;  // to the piece before it
  std::vector<int64_t> ticks_;
  std::vector<uint8_t> joins_next_;  // of each chiplet's last piece
  std::vector<std::optional<BufferId>> homes_;
  std::vector<size_t> last_piece_;
  std::vector<bool> meets_host_;
  std::map<std::vector<std::byte>, int32_t> program_numbers_;
  CommandList list_;
};

}  // namespace tilecast
