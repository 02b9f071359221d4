#include "executable/structure.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "isa/access.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

// Above any memory, and small enough that a few such numbers add up safely.
constexpr int64_t kMaxBytes = int64_t{1} << 48;
constexpr size_t kMaxLoops = 64;
// These bound the time and the memory that drawing a routing takes.
constexpr int64_t kMaxExperts = int64_t{1} << 20;
constexpr int64_t kMaxRoutingScores = int64_t{1} << 30;

template <typename... Args>
void require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) [[unlikely]]
    fail(ErrorKind::File, message, std::forward<Args>(args)...);
}

// Runs a check, and puts the place in front of its error.
template <typename Place, typename Check>
void within(Place place, Check check) {
  try {
    check();
  } catch (const Error& error) {
    fail(ErrorKind::File, "{}: {}", place(), error.what());
  }
}

void check_index(int64_t index, size_t count, const char* what) {
  require(index >= 0 && static_cast<size_t>(index) < count, "there is no {} {}", what, index);
}

int64_t bounded(int64_t value) {
  require(value >= -kMaxBytes && value <= kMaxBytes, "an address, size or stride of {} is too large", value);
  return value;
}

int64_t product(int64_t left, int64_t right) {
  int64_t result = 0;
  require(!__builtin_mul_overflow(left, right, &result), "a size of {} x {} is too large", left, right);
  return bounded(result);
}

void check_diagram(const Diagram& diagram) {
  for (const Diagram::Node& node : diagram.nodes) {
    for (const auto* tensors : {&node.inputs, &node.outputs}) {
      for (const int32_t tensor : *tensors) check_index(tensor, diagram.tensors.size(), "tensor");
    }
  }
  for (const Diagram::Join& join : diagram.joins) {
    for (const Diagram::Join::Part& part : join.parts) {
      check_index(part.node, diagram.nodes.size(), "node");
      require(part.macs >= 0 && part.engine_ns >= 0 && std::isfinite(part.engine_ns),
              "a joined layer's work is not a number from 0 up");
    }
  }
}

// The lowest and highest bytes of a strided access.
class Reach {
 public:
  Reach(int64_t address, int64_t run_bytes)
      : low_(bounded(address)), high_(low_ + bounded(run_bytes)), bytes_(run_bytes), empty_(run_bytes == 0) {
    require(run_bytes >= 0, "a length of {} is negative", run_bytes);
  }

  void repeat(int64_t count, int64_t stride) {
    require(count >= 0, "a count of {} is negative", count);
    empty_ |= count == 0;
    bytes_ = product(std::max<int64_t>(bytes_, 1), std::max<int64_t>(count, 1));
    stretch(product(std::max<int64_t>(count - 1, 0), bounded(stride)));
  }

  void stretch(int64_t bytes) {
    int64_t& side = bytes < 0 ? low_ : high_;
    side = bounded(side + bounded(bytes));
  }

  void check_inside(int64_t begin, int64_t end, std::string_view memory) const {
    require(empty_ || (low_ >= begin && high_ <= end), "bytes [{}, {}) lie outside {} [{}, {})", low_, high_, memory,
            begin, end);
  }

 private:
  int64_t low_;
  int64_t high_;
  int64_t bytes_;
  bool empty_;
};

template <typename Kind>
const Kind& work_as(const Work& work) {
  require(std::holds_alternative<Kind>(work), "its work does not suit its queue");
  return std::get<Kind>(work);
}

class EntryChecker {
 public:
  EntryChecker(const Executable& executable, const Entry& entry)
      : executable_(executable), target_(executable.target), entry_(entry) {}

  void check() const {
    require(bounded(entry_.host_bytes) >= 0 && entry_.compulsory_bytes >= 0, "a size is negative");
    for (const Block& block : entry_.blocks) {
      require(block.compulsory_bytes >= 0 && block.floor_ns >= 0 && std::isfinite(block.floor_ns),
              "a block's least cost is not a number from 0 up");
    }
    require(!entry_.blocks.empty(), "it has no blocks");
    check_diagram(entry_.diagram);
    for (const auto* ports : {&entry_.inputs, &entry_.outputs}) {
      for (const Port& port : *ports) {
        within([&] { return fmt::format("port '{}'", printable(port.name)); }, [&] { check_port(port); });
      }
    }
    for (size_t index = 0; index < entry_.blocks.size(); ++index) {
      within([&] { return fmt::format("block {}", index); }, [&] { check_block(entry_.blocks[index]); });
    }
  }

 private:
  void check_port(const Port& port) const {
    if (port.count) {
      check_index(port.count->axis, std::ssize(port.shape), "axis");
      Reach(port.count->address, sizeof(int64_t)).check_inside(0, entry_.host_bytes, "host");
    }
    int64_t bytes = size_bytes(port.format);
    for (const int64_t extent : port.shape) {
      require(extent >= 0, "an extent of {} is negative", extent);
      bytes = product(bytes, std::max<int64_t>(extent, 1));
    }
    Reach(port.address, element_count(port.shape) == 0 ? 0 : bytes).check_inside(0, entry_.host_bytes, "host");
  }

  void check_chiplet(int32_t chiplet) const { check_index(chiplet, executable_.chiplets.size(), "chiplet"); }

  void check_words(int64_t address, int64_t count = 1) const {
    require(address % kControlWordBytes == 0, "control word {} is not on a multiple of {}", address, kControlWordBytes);
    Reach(address, product(count, kControlWordBytes)).check_inside(0, target_.control_bytes(), "control");
  }

  void check_successor(int32_t block) const {
    if (block != Block::kReturn) check_index(block, entry_.blocks.size(), "block");
  }

  void check_queues(const std::vector<Queue>& queues) const {
    require(std::set(queues.begin(), queues.end()).size() == queues.size(), "a queue appears twice");
    for (const Queue& queue : queues) {
      check_index(static_cast<int>(queue.kind), kCommandKindCount, "command kind");
      check_chiplet(queue.chiplet);
      check_index(queue.channel, queue.kind == CommandKind::TaskDma ? target_.dma.task_channels : INT32_MAX, "channel");
    }
  }

  void check_block(const Block& block) const {
    check_successor(block.next);
    if (block.branch) {
      check_successor(block.branch->block);
      check_chiplet(block.branch->chiplet);
      check_words(block.branch->word);
    }
    check_queues(block.queues);
    std::vector<int32_t> lengths(block.queues.size());
    for (const Command& command : block.commands) {
      check_index(command.queue, block.queues.size(), "queue");
      check_index(command.layer, entry_.layers.size(), "layer");
      ++lengths[command.queue];
    }
    for (size_t index = 0; index < block.commands.size(); ++index) {
      const Command& command = block.commands[index];
      within([&] { return command_text(entry_, block, index); },
             [&] { check_command(command, block.queues[command.queue], lengths); });
    }
  }

  void check_command(const Command& command, const Queue& queue, const std::vector<int32_t>& queue_lengths) const {
    for (const Wait& wait : command.waits) {
      check_index(wait.queue, queue_lengths.size(), "queue");
      require(wait.count >= 0 && wait.count <= queue_lengths[wait.queue],
              "it waits for {} commands of queue {}, which has {}", wait.count, wait.queue, queue_lengths[wait.queue]);
    }
    require(command.macs >= 0, "its count of MACs is negative");
    if (command.collective != -1) check_index(command.collective, entry_.collectives.size(), "collective");
    if (command.predicate) check_words(*command.predicate);
    switch (queue.kind) {
      case CommandKind::Host:
        return check_host(work_as<HostOp>(command.work));
      case CommandKind::Engines:
        return check_engine_work(work_as<EngineWork>(command.work));
      case CommandKind::DeviceSync:
        work_as<Confirmation>(command.work);
        return;
      case CommandKind::GeneralCompute:
        return check_control_program(work_as<ControlProgram>(command.work));
      default:
        return check_transfer(work_as<Transfer>(command.work), queue);
    }
  }

  void check_tensor(const HostTensor& tensor) const {
    const View& view = tensor.view;
    require(view.shape.size() == view.strides.size(), "a tensor's shape and strides differ in length");
    const int64_t element_bytes = size_bytes(tensor.format);
    Reach reach(bounded(tensor.address) + product(view.offset, element_bytes), element_bytes);
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      reach.repeat(view.shape[axis], product(view.strides[axis], element_bytes));
    }
    reach.check_inside(0, entry_.host_bytes, "host");
  }

  void check_host(const HostOp& work) const {
    require(work.operations >= 0, "its count of operations is negative");
    for (const HostTensor& tensor : work.inputs) check_tensor(tensor);
    for (const HostTensor& tensor : work.outputs) check_tensor(tensor);
    if (work.op == HostOp::kWorker) {
      require(work.outputs.empty() && work.attributes.size() == 1 && std::isfinite(work.attributes[0]) &&
                  work.attributes[0] >= 0,
              "a worker has a time and no output");
    }
    if (work.op != HostOp::kConvert) return;
    require(
        work.inputs.size() == 1 && work.outputs.size() == 1 && work.inputs[0].view.shape == work.outputs[0].view.shape,
        "a conversion has one input and one output of the same shape");
  }

  void check_engines(std::vector<int32_t> engines) const {
    for (const int32_t engine : engines) check_index(engine, target_.engines(), "engine");
    std::ranges::sort(engines);
    require(std::ranges::adjacent_find(engines) == engines.end(), "an engine appears twice");
  }

  void check_engine_work(const EngineWork& work) const {
    check_index(work.program, executable_.programs.size(), "program");
    Reach(work.program_address, std::ssize(executable_.programs[work.program]) * kInstructionBytes)
        .check_inside(0, target_.scratchpad_bytes(), "scratchpad");
    std::vector<int32_t> engines;
    for (const EngineWork::Launch& launch : work.launches) engines.push_back(launch.engine);
    check_engines(std::move(engines));
    for (const EngineWork::RunTimeParameter& late : work.run_time_parameters) {
      check_words(late.word);
      require(late.min <= late.max, "the range of parameter {} is empty", late.parameter);
      for (const auto& launch : work.launches) check_index(late.parameter, launch.parameters.size(), "parameter");
    }
    if (const auto& bounds = work.bounds) {
      require(bounds->groups >= 1 && product(bounds->groups, bounds->rows) >= 1, "its groups have no rows");
      check_words(bounds->words, bounds->groups + 1);
    }
  }

  void check_control_program(const ControlProgram& work) const {
    check_index(work.program, executable_.programs.size(), "program");
    if (!work.routing) return;
    const auto [choice, tokens, picks, experts] = *work.routing;
    require(tokens >= 1 && picks >= 1 && picks <= experts && experts <= kMaxExperts &&
                product(tokens, experts) <= kMaxRoutingScores,
            "{} tokens cannot each pick {} of {} experts", tokens, picks, experts);
  }

  bool can_copy(const Queue& queue, const Address& from, const Address& to) const {
    const auto local = [&](const Address& address) { return address.chiplet == queue.chiplet; };
    const auto dram_and = [&](Space other) {
      return (in_dram(from) && local(from) && to.space == other) || (in_dram(to) && local(to) && from.space == other);
    };
    const auto reachable = [](const Address& address, bool shared) {
      return in_dram(address) || (shared && address.space == Space::Shared);
    };
    const bool one_device = from.chiplet / target_.chiplets == to.chiplet / target_.chiplets;
    const bool link_reaches_shared = target_.device_link.reaches_shared_memory;
    switch (queue.kind) {
      case CommandKind::NeuralDma:
        return dram_and(Space::Scratchpad) && local(from) && local(to);
      case CommandKind::ExternalHdma:
        return dram_and(Space::Host) && (from.space == Space::Host ? from : to).chiplet == 0;
      case CommandKind::TaskDma:
        return one_device && (local(from) || local(to)) && reachable(from, true) && reachable(to, true);
      default:
        return !one_device && local(from) && reachable(from, link_reaches_shared) && reachable(to, link_reaches_shared);
    }
  }

  void check_side(const Segment& segment, bool source) const {
    const Address& address = source ? segment.source : segment.destination;
    check_chiplet(address.chiplet);
    Reach reach(address.offset, segment.run_bytes);
    for (const Segment::Loop& loop : segment.loops) {
      reach.repeat(loop.count, source ? loop.source_stride : loop.destination_stride);
    }
    if (segment.offsets && segment.offsets->on_source == source) reach.stretch(segment.offsets->max_offset);
    const bool writes_dram = !source && address.space == Space::Dram;
    reach.check_inside(writes_dram ? executable_.chiplets[address.chiplet].state_offset : 0,
                       reachable_bytes(executable_, entry_, address.space, address.chiplet),
                       writes_dram ? "writable dram" : name_of(address.space));
  }

  void check_segment(const Segment& segment, const Queue& queue) const {
    const Address& from = segment.source;
    const Address& to = segment.destination;
    require(can_copy(queue, from, to), "it cannot copy from {} on chiplet {} to {} on chiplet {}", name_of(from.space),
            from.chiplet, name_of(to.space), to.chiplet);
    const size_t engines = segment.engines.size();
    require(to.space == Space::Scratchpad ? engines >= 1 : engines == (from.space == Space::Scratchpad ? 1 : 0),
            "a segment cannot name {} engines", engines);
    check_engines(segment.engines);
    require(segment.loops.size() <= kMaxLoops, "a segment has more than {} loops", kMaxLoops);
    require(!segment.loops.empty() || (!segment.offsets && !segment.count_word), "run-time words need a loop");
    if (segment.count_word) check_words(*segment.count_word);
    if (segment.offsets) {
      require(segment.offsets->max_offset >= 0, "the largest run-time offset is negative");
      check_words(segment.offsets->words, segment.loops[0].count);
    }
    check_side(segment, true);
    check_side(segment, false);
    // Another call may own the other stage.
    const bool stays = stage_of(executable_, from.chiplet) == stage_of(executable_, to.chiplet);
    require(stays || queue.kind != CommandKind::DeviceHdma || to.space == Space::Slot,
            "it writes to another stage outside the call's slot");
  }

  void check_transfer(const Transfer& transfer, const Queue& queue) const {
    require(transfer.weight >= 1, "its weight is below 1");
    require(transfer.source_shift == 0 || queue.kind == CommandKind::NeuralDma, "only a Neural DMA is shifted");
    transfer.for_each_segment([&](const Segment& segment) { check_segment(segment, queue); });
  }

  const Executable& executable_;
  const Target& target_;
  const Entry& entry_;
};

void check_layout(const Executable& executable, const DramLayout& dram, int64_t program_bytes) {
  const int64_t end = bounded(dram.slots_offset) + bounded(dram.slot_bytes);
  const int64_t usable = executable.target.usable_dram_bytes();
  const auto bounds = {program_bytes, dram.weights_offset, dram.state_offset, dram.work_offset, dram.slots_offset, end};
  require(std::ranges::is_sorted(bounds), "the programs, weights, state, work space and slots overlap");
  require(end <= usable, "it needs {} bytes of DRAM, and has {}", end, usable);
  const int64_t stored = std::ssize(dram.weights.data);
  const int64_t declared = dram.state_offset - dram.weights_offset;
  int64_t states_end = dram.state_offset;
  for (const StatePlace& state : dram.states) {
    require(bounded(state.address) >= states_end && bounded(state.size_bytes) >= 0, "the state '{}' overlaps another",
            printable(state.name));
    states_end = state.address + state.size_bytes;
  }
  require(states_end <= dram.work_offset, "the states reach into the work space");
  require((stored >= declared && stored <= states_end - dram.weights_offset) ||
              (stored == 0 && !executable.timing_only.empty()),
          "it has {} bytes of weights, not {}", stored, declared);
}

void check_mesh(const Executable& executable) {
  const Target& target = executable.target;
  const int64_t most = executable.replicas > 1 ? kMaxDevices : target.device_link.max_devices;
  require(executable.devices >= 1 && executable.devices <= most, "{} devices are not from 1 to {}", executable.devices,
          most);
  require(executable.stages >= 1 && executable.replicas >= 1 && executable.idle_devices >= 0 &&
              executable.idle_devices < executable.devices && mesh_of(executable).devices() == executable.devices,
          "{} devices, with {} idle, are not {} replicas of {} stages", executable.devices, executable.idle_devices,
          executable.replicas, executable.stages);
  const int64_t devices = mesh_of(executable).replica_devices();
  require(devices <= target.device_link.max_devices, "a replica of {} devices has more than {}", devices,
          target.device_link.max_devices);
  require(std::ssize(executable.chiplets) == devices * target.chiplets, "there are {} DRAM layouts for {} chiplets",
          executable.chiplets.size(), devices * target.chiplets);
}

}  // namespace

int64_t reachable_bytes(const Executable& executable, const Entry& entry, Space space, int32_t chiplet) {
  switch (space) {
    case Space::Host:
      return entry.host_bytes;
    case Space::Slot:
      return executable.chiplets[chiplet].slot_bytes;
    case Space::Dram:
      return executable.chiplets[chiplet].slots_offset;
    case Space::Shared:
      return executable.target.shared_bytes();
    case Space::Scratchpad:
      return executable.target.scratchpad_bytes();
    default:
      return executable.target.control_bytes();
  }
}

std::string command_text(const Entry& entry, const Block& block, size_t index) {
  const Command& command = block.commands[index];
  const Queue& queue = block.queues[command.queue];
  return fmt::format("command {} ({} on chiplet {}, layer '{}')", index, name_of(queue.kind), queue.chiplet,
                     printable(entry.layers[command.layer].name));
}

void check_structure(const Executable& executable) {
  check_mesh(executable);
  require(!executable.entries.empty(), "there is no entry");
  int64_t program_bytes = 0;
  for (size_t index = 0; index < executable.programs.size(); ++index) {
    const std::vector<std::byte> words = encode(executable.programs[index]);
    within([&] { return fmt::format("program {}", index); }, [&] { decode_program(words); });
    program_bytes += std::ssize(words);
  }
  for (size_t index = 0; index < executable.chiplets.size(); ++index) {
    within([&] { return fmt::format("chiplet {}", index); },
           [&] { check_layout(executable, executable.chiplets[index], program_bytes); });
  }
  for (const Entry& entry : executable.entries) {
    within([&] { return fmt::format("entry '{}'", printable(entry.name)); },
           [&] { EntryChecker(executable, entry).check(); });
  }
}

}  // namespace tilecast
