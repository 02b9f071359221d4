#include "runtime/host_ops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "host_ops/table.h"
#include "support/error.h"
#include "support/text.h"
#include "tile_math/run_tile.h"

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

void convert(const HostOp& work, std::span<std::byte> host) {
  const HostTensor& from = work.inputs[0];
  const HostTensor& to = work.outputs[0];
  const TileOp op{.result = first_element(to), .sources = {first_element(from)}, .source_count = 1};
  convert_axes(from, to, from.view.shape.size(), op, host);
}

// Calls visit(element's address) in row-major order.
template <typename Visit>
void for_each_element(const HostTensor& tensor, size_t axis, int64_t address, const Visit& visit) {
  if (axis == tensor.view.shape.size()) return visit(address);
  for (int64_t index = 0; index < tensor.view.shape[axis]; ++index) {
    for_each_element(tensor, axis + 1, address + index * stride_bytes(tensor, axis), visit);
  }
}

// Such a number would turn into an infinity or saturate, where the model itself has room for it. The most negative
// ones are masks, which stand for minus infinity.
void check_range(const HostTensor& doubles, std::span<const std::byte> memory) {
  for_each_element(doubles, 0, first_element(doubles).address, [&](int64_t address) {
    const double value = read_float(Format::F64, &memory[address]);
    const bool is_mask = value < std::numeric_limits<double>::lowest() / 2;
    if (std::isfinite(value) && std::abs(value) > std::numeric_limits<float>::max() && !is_mask) {
      fail(ErrorKind::Run, "the float64 number {} is too large for the device, which has only fp32: scale it down",
           value);
    }
  });
}

host::Array load(const HostTensor& tensor, std::span<const std::byte> memory) {
  host::Array array{tensor.format, tensor.view.shape};
  array.words.reserve(array.size());
  for_each_element(tensor, 0, first_element(tensor).address, [&](int64_t address) {
    array.words.push_back(is_float(tensor.format) ? std::bit_cast<int64_t>(read_float(tensor.format, &memory[address]))
                                                  : read_integer(tensor.format, &memory[address]));
  });
  return array;
}

void store(const host::Array& array, const HostTensor& tensor, std::span<std::byte> memory) {
  int64_t next = 0;
  for_each_element(tensor, 0, first_element(tensor).address, [&](int64_t address) {
    if (is_float(array.format)) return write_float(tensor.format, &memory[address], array.real(next++));
    write_integer(tensor.format, &memory[address], array.words[next++]);
  });
}

void check(const HostOp& work) {
  if (work.op == HostOp::kConvert || work.op == HostOp::kWorker) return;
  if (host::find_op(work.op) == nullptr) {
    fail(ErrorKind::File, "the executable needs the host op '{}', which this version lacks: compile the model again",
         printable(work.op));
  }
  std::vector<host::Array> types;
  for (const HostTensor& input : work.inputs) types.push_back({input.format, input.view.shape});
  const auto fits = [](const host::Array& result, const HostTensor& output) {
    return result.shape == output.view.shape;
  };
  try {
    if (!std::ranges::equal(host::signature_of(work.op, {types, work.attributes}).results, work.outputs, fits)) {
      fail(ErrorKind::File, "its results have the wrong shapes");
    }
  } catch (const Error& error) {
    fail(ErrorKind::File, "the executable's host op '{}' is damaged: {}", work.op, error.what());
  }
}

void run_conversion(const HostOp& work, std::span<std::byte> host) {
  if (work.inputs[0].format == Format::F64) {
    // A tile would take doubles through fp32.
    if (work.outputs[0].format == Format::F64) return store(load(work.inputs[0], host), work.outputs[0], host);
    check_range(work.inputs[0], host);
  }
  convert(work, host);
}

}  // namespace

void check_host_ops(const Executable& executable) {
  for (const Entry& entry : executable.entries) {
    for (const Block& block : entry.blocks) {
      for (const Command& command : block.commands) {
        if (const auto* work = std::get_if<HostOp>(&command.work)) check(*work);
      }
    }
  }
}

std::optional<int64_t> run_host_op(const HostOp& work, std::span<std::byte> host) {
  if (work.op == HostOp::kWorker) return std::nullopt;
  if (work.op == HostOp::kConvert) {
    run_conversion(work, host);
    return std::nullopt;
  }
  std::vector<host::Array> inputs;
  for (const HostTensor& input : work.inputs) inputs.push_back(load(input, host));
  const std::vector<host::Array> results = host::run(work.op, {inputs, work.attributes});
  for (size_t at = 0; at < results.size(); ++at) store(results[at], work.outputs[at], host);
  const auto count = host::find_op(work.op)->count_operations;
  return count != nullptr ? std::optional(count({inputs, work.attributes})) : std::nullopt;
}

}  // namespace tilecast
