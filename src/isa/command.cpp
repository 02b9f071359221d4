#include "isa/command.h"

#include <fmt/ranges.h>

#include <array>

#include "support/overloaded.h"
#include "support/text.h"

namespace tilecast {
namespace {

template <typename Item, typename Text>
std::string joined(const std::vector<Item>& items, Text text_of, std::string_view separator) {
  std::string text;
  for (const Item& item : items) text.append(text.empty() ? "" : separator).append(text_of(item));
  return text;
}

std::string address_text(const Address& address) {
  if (address.space == Space::Host) return fmt::format("host@{}", address.offset);
  return fmt::format("{}{}@{}", name_of(address.space), address.chiplet, address.offset);
}

std::string segment_text(const Segment& segment) {
  std::string text =
      fmt::format("{} -> {} {} B", address_text(segment.source), address_text(segment.destination), segment.run_bytes);
  for (const Segment::Loop& loop : segment.loops) {
    text += fmt::format(" x{}({}, {})", loop.count, loop.source_stride, loop.destination_stride);
  }
  if (!segment.engines.empty()) text += fmt::format(" engines [{}]", fmt::join(segment.engines, ", "));
  if (segment.offsets) {
    text += fmt::format(" {} offsets{} control@{} <= {}", segment.offsets->on_source ? "source" : "destination",
                        segment.offsets->skips_negative ? " or skips" : "", segment.offsets->words,
                        segment.offsets->max_offset);
  }
  if (segment.count_word) text += fmt::format(" count control@{}", *segment.count_word);
  return text;
}

std::string tensor_text(const HostTensor& tensor) {
  std::string text = fmt::format("{}{}@{}", name_of(tensor.format), shape_text(tensor.view.shape), tensor.address);
  if (tensor.view == View::dense(tensor.view.shape)) return text;
  return fmt::format("{} offset {} strides {}", text, tensor.view.offset, shape_text(tensor.view.strides));
}

std::string engine_text(const EngineWork& work) {
  std::string text = fmt::format("program {} at scratchpad@{}", work.program, work.program_address);
  for (const EngineWork::Launch& launch : work.launches) {
    text += fmt::format(" e{}({})", launch.engine, fmt::join(launch.parameters, ", "));
  }
  for (const EngineWork::RunTimeParameter& late : work.run_time_parameters) {
    text += fmt::format(" parameter {} = control@{} in [{}, {}]", late.parameter, late.word, late.min, late.max);
  }
  if (const auto& bounds = work.bounds) {
    text += fmt::format(" {} groups of {} rows, bounded by control@{}", bounds->groups, bounds->rows, bounds->words);
  }
  return text;
}

}  // namespace

std::string_view name_of(CommandKind kind) {
  constexpr std::array<std::string_view, kCommandKindCount> kNames = {
      "Host",        "Neural Engine Clusters", "Neural DMA", "Task DMA", "External HDMA", "Device HDMA",
      "Device Sync", "General Compute Engine"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string_view name_of(Space space) {
  constexpr std::array kNames = {"host", "slot", "dram", "shared", "scratchpad", "control"};
  return kNames.at(static_cast<size_t>(space));
}

int64_t Segment::bytes() const {
  int64_t total = run_bytes;
  for (const Loop& loop : loops) total *= loop.count;
  return total;
}

std::string work_text(const Work& work) {
  return std::visit(Overloaded{
                        [](const HostOp& host) {
                          return fmt::format("{}({}) -> {}", printable(host.op), joined(host.inputs, tensor_text, ", "),
                                             joined(host.outputs, tensor_text, ", "));
                        },
                        [](const EngineWork& engines) { return engine_text(engines); },
                        [](const Transfer& transfer) {
                          std::string text;
                          transfer.for_each_segment([&](const Segment& segment) {
                            text.append(text.empty() ? "" : "; ").append(segment_text(segment));
                          });
                          return text + (transfer.weight == 1 ? "" : fmt::format(" weight {}", transfer.weight));
                        },
                        [](const Confirmation&) { return std::string("confirm"); },
                        [](const ControlProgram& control) {
                          return fmt::format("program {}({})", control.program, fmt::join(control.parameters, ", "));
                        },
                    },
                    work);
}

}  // namespace tilecast
