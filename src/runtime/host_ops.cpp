#include "runtime/host_ops.h"

#include <algorithm>
#include <array>

#include "kernels/kernels.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

int64_t stride_bytes(const HostTensor& tensor, size_t axis) {
  return tensor.view.strides[axis] * size_bytes(tensor.format);
}

TileOperand first_element(const HostTensor& tensor) {
  return {.format = tensor.format, .address = tensor.address + tensor.view.offset * size_bytes(tensor.format)};
}

// The last axes go into the tile, and any that it has no room for are looped over here.
void convert_axes(const HostTensor& from, const HostTensor& to, size_t axes, TileOp op, std::span<std::byte> host) {
  if (axes == 0) return run_tile(op, {host.data(), {host.data()}});
  const size_t axis = axes - 1;
  const int64_t extent = from.view.shape[axis];
  if (extent > 1 && op.rank < kMaxAxes) {
    op.extents[op.rank] = extent;
    op.sources[0].strides[op.rank] = stride_bytes(from, axis);
    op.result.strides[op.rank++] = stride_bytes(to, axis);
    return convert_axes(from, to, axis, op, host);
  }
  for (int64_t index = 0; index < extent; ++index) {
    convert_axes(from, to, axis, op, host);
    op.sources[0].address += stride_bytes(from, axis);
    op.result.address += stride_bytes(to, axis);
  }
}

void convert(const HostWork& work, std::span<std::byte> host) {
  const HostTensor& from = work.inputs[0];
  const HostTensor& to = work.outputs[0];
  const TileOp op{.result = first_element(to), .sources = {first_element(from)}, .source_count = 1};
  convert_axes(from, to, from.view.shape.size(), op, host);
}

struct HostOp {
  std::string_view name;
  void (*run)(const HostWork& work, std::span<std::byte> host);
};

constexpr auto kHostOps = std::to_array<HostOp>({
    {HostWork::kConvert, convert},
});

const HostOp& find_host_op(std::string_view name) {
  const auto* found = std::ranges::find(kHostOps, name, &HostOp::name);
  if (found == kHostOps.end()) {
    fail(ErrorKind::File, "the executable needs the host op '{}', which this version lacks: compile the model again",
         printable(name));
  }
  return *found;
}

}  // namespace

void check_host_ops(const Executable& executable) {
  for (const Entry& entry : executable.entries) {
    for (const Block& block : entry.blocks) {
      for (const Command& command : block.commands) {
        if (const auto* work = std::get_if<HostWork>(&command.work)) find_host_op(work->op);
      }
    }
  }
}

void run_host_op(const HostWork& work, std::span<std::byte> host) { find_host_op(work.op).run(work, host); }

}  // namespace tilecast
