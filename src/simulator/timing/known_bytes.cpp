#include "simulator/timing/known_bytes.h"

#include <array>

#include "isa/scalar_core.h"

namespace tilecast::timing {
namespace {

using Memory = std::map<int64_t, std::byte>;
using Element = std::array<std::byte, sizeof(int64_t)>;

void forget(Memory& memory, ByteRange range) {
  if (!range.empty()) memory.erase(memory.lower_bound(range.begin), memory.lower_bound(range.end));
}

bool overlaps(const Memory& memory, ByteRange range) {
  const auto first = memory.lower_bound(range.begin);
  return first != memory.end() && first->first < range.end;
}

Address element_address(const HostTensor& tensor, int64_t index) {
  int64_t offset = tensor.view.offset;
  for (size_t axis = tensor.view.shape.size(); axis-- > 0; index /= tensor.view.shape[axis]) {
    offset += index % tensor.view.shape[axis] * tensor.view.strides[axis];
  }
  return {Space::Host, 0, tensor.address + offset * size_bytes(tensor.format)};
}

class StoreLister final : public EngineListener {
 public:
  explicit StoreLister(std::vector<ByteRange>& stores) : stores_(stores) {}
  void issue(const TileOp& op, int64_t /*cycle*/) override {
    if (op.kind == TileKind::Store) stores_.push_back(range_of(result_footprint(op)));
  }
  void wait(uint8_t /*unit_mask*/, int64_t /*cycle*/) override {}

 private:
  std::vector<ByteRange>& stores_;
};

}  // namespace

void KnownBytes::write(const Address& address, Format format, int64_t value) {
  Element element{};
  write_integer(format, element.data(), value);
  Memory& memory = memory_at(address);
  for (int64_t at = 0; at < size_bytes(format); ++at) memory[address.offset + at] = element[at];
}

std::optional<int64_t> KnownBytes::read(const Address& address, Format format) {
  if (!knows_any(address, {address.offset, address.offset + size_bytes(format)})) return std::nullopt;
  const Memory& memory = memory_at(address);
  Element element{};
  for (int64_t at = 0; at < size_bytes(format); ++at) {
    const auto found = memory.find(address.offset + at);
    if (found == memory.end()) return std::nullopt;
    element[at] = found->second;
  }
  return read_integer(format, element.data());
}

bool KnownBytes::knows_any(const Address& memory, ByteRange range) {
  const Memory& known = memory_at(memory);
  while (overlaps(known, range)) {
    if (!check_newest_work(memory)) return true;
  }
  return false;
}

void KnownBytes::apply(const HostOp& work) {
  const Address host{Space::Host};
  if (work.op == HostOp::kConvert && !is_float(work.inputs[0].format) && knows_any(host, range_of(work.inputs[0]))) {
    convert(work.inputs[0], work.outputs[0]);
    return;
  }
  for (const HostTensor& output : work.outputs) forget(memory_at(host), range_of(output));
}

void KnownBytes::convert(const HostTensor& from, const HostTensor& to) {
  const int64_t elements = element_count(from.view.shape);
  for (int64_t index = 0; index < elements; ++index) {
    const Address address = element_address(to, index);
    if (const std::optional<int64_t> value = read(element_address(from, index), from.format)) {
      write(address, to.format, *value);
    } else {
      forget(memory_at(address), {address.offset, address.offset + size_bytes(to.format)});
    }
  }
}

void KnownBytes::apply(const Transfer& transfer) {
  for (const Segment& segment : transfer.segments) {
    if (segment.destination.space == Space::Scratchpad) continue;
    if (segment.offsets || segment.count_word || !knows_any(segment.source, range_of(segment, true))) {
      forget(memory_at(segment.destination), range_of(segment, false));
    } else {
      while (check_newest_work(segment.destination)) {
      }
      copy_runs(segment, segment.loops, segment.source.offset, segment.destination.offset);
    }
  }
}

void KnownBytes::copy_runs(const Segment& segment, std::span<const Segment::Loop> loops, int64_t from, int64_t to) {
  if (!loops.empty()) {
    const Segment::Loop& loop = loops.front();
    for (int64_t index = 0; index < loop.count; ++index) {
      copy_runs(segment, loops.subspan(1), from + index * loop.source_stride, to + index * loop.destination_stride);
    }
    return;
  }
  const Memory& source = memory_at(segment.source);
  const Memory run(source.lower_bound(from), source.lower_bound(from + segment.run_bytes));
  Memory& destination = memory_at(segment.destination);
  forget(destination, {to, to + segment.run_bytes});
  for (const auto& [address, byte] : run) destination[address - from + to] = byte;
}

void KnownBytes::apply(int32_t chiplet, const EngineWork& work) {
  if (!memory_at({Space::Shared, chiplet}).empty()) unchecked_work_[chiplet].push_back(&work);
}

void KnownBytes::forget_shared_memory() {
  for (int32_t chiplet = 0; chiplet < std::ssize(executable_.chiplets); ++chiplet) {
    memory_at({Space::Shared, chiplet}).clear();
    unchecked_work_[chiplet].clear();
  }
}

bool KnownBytes::check_newest_work(const Address& memory) {
  if (memory.space != Space::Shared) return false;
  std::vector<const EngineWork*>& unchecked = unchecked_work_[memory.chiplet];
  if (unchecked.empty()) return false;
  const EngineWork& work = *unchecked.back();
  unchecked.pop_back();
  Memory& shared = memory_at(memory);
  for (const EngineWork::Launch& launch : work.launches) {
    if (shared.empty()) break;
    const auto [stores, is_new] = stores_.try_emplace({work.program, widest_parameters(work, launch)});
    if (is_new) {
      StoreLister lister(stores->second);
      run_engine_program(executable_.target, executable_.programs[work.program], stores->first.second, lister);
    }
    for (const ByteRange range : stores->second) forget(shared, range);
  }
  return true;
}

}  // namespace tilecast::timing
