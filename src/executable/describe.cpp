#include <fmt/format.h>

#include <array>

#include "executable/executable.h"
#include "support/text.h"

namespace tilecast {
namespace {

std::string memory_text(const Executable& executable) {
  std::string text;
  for (size_t chiplet = 0; chiplet < executable.chiplets.size(); ++chiplet) {
    const DramLayout& dram = executable.chiplets[chiplet];
    text += fmt::format("DRAM of chiplet {}: programs {}, weights {}, state {}, work space {}, each call's slot {}\n",
                        chiplet, bytes_text(dram.weights_offset), bytes_text(dram.state_offset - dram.weights_offset),
                        bytes_text(dram.work_offset - dram.state_offset),
                        bytes_text(dram.slots_offset - dram.work_offset), bytes_text(dram.slot_bytes));
  }
  return text;
}

std::string ports_text(std::string_view role, const std::vector<Port>& ports) {
  std::string text;
  for (const Port& port : ports) {
    text += fmt::format("  {} {}: {}{}{}\n", role, printable(port.name), name_of(port.format), shape_text(port.shape),
                        port.count ? fmt::format(", or less along axis {}", port.count->axis) : "");
  }
  return text;
}

std::string counts_text(const Entry& entry) {
  std::array<int64_t, kCommandKindCount> counts{};
  for (const Block& block : entry.blocks) {
    for (const Command& command : block.commands) ++counts[static_cast<int>(block.queues[command.queue].kind)];
  }
  std::string text = fmt::format("  layers: {}\n", entry.layers.size());
  for (int kind = 0; kind < kCommandKindCount; ++kind) {
    if (counts[kind] > 0)
      text += fmt::format("  {} commands: {}\n", name_of(static_cast<CommandKind>(kind)), counts[kind]);
  }
  return text;
}

std::string successor_text(int32_t block) {
  return block == Block::kReturn ? "return" : fmt::format("block {}", block);
}

std::string block_text(const Entry& entry, const Block& block) {
  std::string text;
  for (size_t index = 0; index < block.queues.size(); ++index) {
    const Queue& queue = block.queues[index];
    text +=
        fmt::format("    q{}: {}, chiplet {}, channel {}\n", index, name_of(queue.kind), queue.chiplet, queue.channel);
  }
  std::vector<int32_t> counters(block.queues.size());
  for (size_t index = 0; index < block.commands.size(); ++index) {
    const Command& command = block.commands[index];
    text += fmt::format("    {:>5}  q{}#{} [{}]", index, command.queue, ++counters[command.queue],
                        printable(entry.layers[command.layer].name));
    for (const Wait& wait : command.waits) text += fmt::format(" after q{}#{}", wait.queue, wait.count);
    if (command.predicate) text += fmt::format(" if control@{}", *command.predicate);
    text += fmt::format(": {}\n", work_text(command.work));
  }
  if (const auto& branch = block.branch) {
    text += fmt::format("    if control{}@{}: {}\n", branch->chiplet, branch->word, successor_text(branch->block));
  }
  return text + fmt::format("    then: {}\n", successor_text(block.next));
}

}  // namespace

std::string describe(const Executable& executable, bool full) {
  const Target& target = executable.target;
  std::string text = fmt::format("target: {} ({})\ndevices: {}\nprecision: {}\n", printable(target.name),
                                 target.calibrated ? "calibrated" : "not calibrated against real cards",
                                 executable.devices, precision_name(executable.precision));
  if (const Mesh mesh = mesh_of(executable); !mesh.is_tensor_alone())
    text += fmt::format("parallel: {}\n", to_text(mesh));
  if (!executable.timing_only.empty()) text += fmt::format("timing only: {}\n", printable(executable.timing_only));
  text += fmt::format("programs: {}\n{}", executable.programs.size(), memory_text(executable));
  for (const Entry& entry : executable.entries) {
    text += fmt::format("\nentry {}\n{}{}{}", printable(entry.name), ports_text("input", entry.inputs),
                        ports_text("output", entry.outputs), counts_text(entry));
    for (size_t index = 0; full && index < entry.blocks.size(); ++index) {
      text += fmt::format("  block {}\n{}", index, block_text(entry, entry.blocks[index]));
    }
  }
  for (size_t index = 0; full && index < executable.programs.size(); ++index) {
    text += fmt::format("\nprogram {}\n{}", index, disassemble(executable.programs[index]));
  }
  return text;
}

}  // namespace tilecast
