#include "simulator/hazards/block.h"

#include <algorithm>

#include "executable/structure.h"
#include "isa/access.h"
#include "isa/memories.h"
#include "isa/scalar_core.h"
#include "simulator/hazards/order.h"
#include "support/error.h"

namespace tilecast::hazards {
namespace {

class BlockChecker : EngineListener, ControlPort {
 public:
  BlockChecker(const Executable& executable, const Entry& entry, const Block& block, ProgramTrace& trace)
      : executable_(executable), entry_(entry), block_(block), trace_(trace) {}

  BlockEffect run() {
    visit_in_order(entry_, block_, [this](const Actor& actor, std::span<const int32_t> clock) {
      actor_ = actor;
      clock_ = clock;
      try {
        check_command(block_.commands[actor.step]);
      } catch (const Error& error) {
        fail(ErrorKind::Hazard, "{}: {}", command_text(entry_, block_, actor.step), error.what());
      }
    });
    BlockEffect effect;
    for (const auto& [memory, shadow] : shadows_) {
      effect.inputs[memory] = shadow.unwritten_reads();
      effect.written[memory] = shadow.written();
    }
    return effect;
  }

 private:
  void next_part() {
    ++actor_.part;
    history_.begin(actor_, clock_);
  }

  // An entry that lays the states out otherwise than the rest would spoil them for later calls.
  void check_stays_in_one_state(const Memory& memory, Interval bytes) const {
    const DramLayout& dram = executable_.chiplets[memory.chiplet];
    if (dram.states.empty() || bytes.begin >= dram.work_offset || bytes.begin >= bytes.end) return;
    const auto next = std::ranges::upper_bound(dram.states, bytes.begin, {}, &StatePlace::address);
    if (next != dram.states.begin() && bytes.end <= std::prev(next)->address + std::prev(next)->size_bytes) return;
    fail(ErrorKind::Hazard, "it touches {}, which do not lie within one state", place_text(memory, bytes));
  }

  void touch(const Memory& memory, Access access, const Footprint& footprint) {
    // Nothing writes the programs and weights, so reading them is always safe.
    if (memory.space == Space::Dram && footprint.end() <= executable_.chiplets[memory.chiplet].state_offset) return;
    if (memory.space == Space::Dram) check_stays_in_one_state(memory, {footprint.address, footprint.end()});
    try {
      shadows_.try_emplace(memory, &pool_).first->second.touch(history_, access, footprint);
    } catch (const Conflict& conflict) {
      const int32_t other = conflict.earlier.step;
      fail(ErrorKind::Hazard, "it {} {}, which {} {}, and no wait orders the two",
           access == Access::Read ? "reads" : "writes", place_text(memory, conflict.bytes),
           other == actor_.step ? "another part of the same command" : command_text(entry_, block_, other),
           conflict.earlier_wrote ? "writes" : "reads");
    }
  }

  // For any number of loops: those that a footprint cannot hold are unrolled.
  void touch_strided(const Memory& memory, Access access, int64_t address, int64_t run_bytes,
                     std::span<const int64_t> counts, std::span<const int64_t> strides) {
    Axes inner_counts{};
    Axes inner_strides{};
    int rank = 0;
    for (size_t loop = 0; loop < counts.size(); ++loop) {
      if (counts[loop] == 1) continue;
      if (rank == kMaxAxes) {
        for (int64_t index = 0; index < counts[0]; ++index) {
          touch_strided(memory, access, address + index * strides[0], run_bytes, counts.subspan(1), strides.subspan(1));
        }
        return;
      }
      inner_counts[rank] = counts[loop];
      inner_strides[rank++] = strides[loop];
    }
    touch(memory, access, strided_footprint(address, run_bytes, rank, inner_counts, inner_strides));
  }

  void read_words(int64_t address, int64_t count = 1) {
    touch({Space::Control, chiplet_}, Access::Read, {address, count * kControlWordBytes});
  }

  void check_command(const Command& command) {
    chiplet_ = block_.queues[command.queue].chiplet;
    next_part();
    if (command.predicate) read_words(*command.predicate);
    std::visit([this](const auto& work) { check(work); }, command.work);
  }

  void check(const Confirmation& /*work*/) {}

  void touch_tensor(const HostTensor& tensor, Access access) {
    const int64_t element_bytes = size_bytes(tensor.format);
    Shape strides = tensor.view.strides;
    for (int64_t& stride : strides) stride *= element_bytes;
    touch_strided({Space::Host}, access, tensor.address + tensor.view.offset * element_bytes, element_bytes,
                  tensor.view.shape, strides);
  }

  void check(const HostOp& work) {
    for (const HostTensor& tensor : work.inputs) touch_tensor(tensor, Access::Read);
    for (const HostTensor& tensor : work.outputs) touch_tensor(tensor, Access::Write);
  }

  void touch_side(const Segment& segment, bool source) {
    if (segment.bytes() == 0) return;
    const Address& address = source ? segment.source : segment.destination;
    const int64_t slack = segment.offsets && segment.offsets->on_source == source ? segment.offsets->max_offset : 0;
    const Access access = source ? Access::Read : slack > 0 ? Access::MayWrite : Access::Write;
    Shape counts;
    Shape strides;
    for (const Segment::Loop& loop : segment.loops) {
      counts.push_back(loop.count);
      strides.push_back(source ? loop.source_stride : loop.destination_stride);
    }
    next_part();
    for (const int32_t engine : address.space == Space::Scratchpad ? segment.engines : std::vector<int32_t>{0}) {
      touch_strided({memory_of(executable_.target, address.space), address.chiplet, engine}, access, address.offset,
                    segment.run_bytes + slack, counts, strides);
    }
  }

  void check(const Transfer& transfer) {
    transfer.for_each_segment([&](const Segment& segment) {
      if (segment.count_word) read_words(*segment.count_word);
      if (segment.offsets) read_words(segment.offsets->words, segment.loops[0].count);
      touch_side(segment, true);
      touch_side(segment, false);
    });
  }

  void check(const EngineWork& work) {
    for (const EngineWork::RunTimeParameter& late : work.run_time_parameters) read_words(late.word);
    if (work.bounds) read_words(work.bounds->words, work.bounds->groups + 1);
    const Program& program = executable_.programs[work.program];
    for (const EngineWork::Launch& launch : work.launches) {
      const Memory scratchpad{memory_of(executable_.target, Space::Scratchpad), chiplet_, launch.engine};
      next_part();  // of its own, so that a program cannot overwrite itself
      touch(scratchpad, Access::Read, {work.program_address, std::ssize(program) * kInstructionBytes});
      next_part();
      std::vector<int64_t> parameters = widest_parameters(work, launch);
      check_run(program, parameters, scratchpad, true);
      // A group takes the most of its scratchpad when it has all the rows.
      for (int64_t group = 0; work.bounds && group < work.bounds->groups; ++group) {
        const auto bounds = parameters.begin() + std::ssize(launch.parameters);
        std::fill(std::fill_n(bounds, group + 1, 0), parameters.end(), work.bounds->rows);
        check_run(program, parameters, scratchpad, false);
      }
    }
  }

  void check_run(const Program& program, std::span<const int64_t> parameters, const Memory& scratchpad,
                 bool with_shared_memory) {
    follows_shared_memory_ = with_shared_memory;
    run_engine_program(executable_.target, program, parameters, *this);
    const ProgramTrace::Effect& effect = trace_.finish();
    // With one SRAM, the tiles must lie apart from all that loads and stores reach.
    if (scratchpad.space == Space::Shared && with_shared_memory) next_part();
    for (const auto& [begin, end] : effect.inputs) touch(scratchpad, Access::Read, {begin, end - begin});
    for (const auto& [begin, end] : effect.written) touch(scratchpad, Access::Write, {begin, end - begin});
  }

  // Only one unit reaches shared memory, so an engine's accesses to it are in order.
  void issue(const TileOp& op, int64_t /*cycle*/) override {
    trace_.add(op);
    if (!follows_shared_memory_) return;
    if (op.kind == TileKind::Load) touch({Space::Shared, chiplet_}, Access::Read, source_footprint(op, 0));
    if (op.kind == TileKind::Store) touch({Space::Shared, chiplet_}, Access::Write, result_footprint(op));
  }
  void wait(uint8_t unit_mask, int64_t /*cycle*/) override { trace_.add_wait(unit_mask); }

  void check(const ControlProgram& work) {
    run_control_program(executable_.programs[work.program], work.parameters, *this);
  }

  void touch_scalar(Space space, Access access, int64_t address, int64_t bytes) {
    if (address + bytes > reachable_bytes(executable_, entry_, space, chiplet_)) {
      fail(ErrorKind::Hazard, "its program cannot reach {} address {}", name_of(space), address);
    }
    touch({space, chiplet_}, access, {address, bytes});
  }
  int64_t read(Space space, int64_t address, Format format) override {
    touch_scalar(space, Access::Read, address, size_bytes(format));
    return 0;
  }
  void write(int64_t address, int64_t /*value*/) override {
    touch_scalar(Space::Control, Access::Write, address, kControlWordBytes);
  }
  void out_of_range(int64_t /*value*/, int64_t /*begin*/, int64_t /*end*/) override {}

  const Executable& executable_;
  const Entry& entry_;
  const Block& block_;
  ProgramTrace& trace_;
  std::pmr::unsynchronized_pool_resource pool_;
  std::map<Memory, Shadow> shadows_;
  History history_;
  Actor actor_;
  std::span<const int32_t> clock_;
  int32_t chiplet_ = 0;
  bool follows_shared_memory_ = true;
};

}  // namespace

std::string place_text(const Memory& memory, Interval bytes) {
  std::string text = fmt::format("{} bytes [{}, {})", name_of(memory.space), bytes.begin, bytes.end);
  if (memory.space == Space::Scratchpad) text += fmt::format(" of engine {}", memory.engine);
  return memory.space == Space::Host ? text : fmt::format("{} of chiplet {}", text, memory.chiplet);
}

BlockEffect check_block(const Executable& executable, const Entry& entry, const Block& block, ProgramTrace& trace) {
  return BlockChecker(executable, entry, block, trace).run();
}

}  // namespace tilecast::hazards
