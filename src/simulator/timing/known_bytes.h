// The few bytes whose values a run without values does know: those of the inputs that the caller gave, wherever
// conversions and transfers have carried them. What engines and host ops compute is never known.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "executable/executable.h"
#include "isa/access.h"

namespace tilecast::timing {

class KnownBytes {
 public:
  explicit KnownBytes(const Executable& executable) : executable_(executable) {}

  void write(const Address& address, Format format, int64_t value);
  std::optional<int64_t> read(const Address& address, Format format);

  void apply(const HostOp& work);
  void apply(const Transfer& transfer);
  void apply(int32_t chiplet, const EngineWork& work);
  // Blocks hand each other nothing there, and learning what engines have overwritten is slow.
  void forget_shared_memory();

 private:
  using Memory = std::map<int64_t, std::byte>;

  Memory& memory_at(const Address& address) { return memories_[{address.space, address.chiplet}]; }
  bool knows_any(const Address& memory, ByteRange range);
  void convert(const HostTensor& from, const HostTensor& to);
  void copy_runs(const Segment& segment, std::span<const Segment::Loop> loops, int64_t from, int64_t to);
  // False if none is left.
  bool check_newest_work(const Address& memory);

  const Executable& executable_;
  std::map<std::pair<Space, int32_t>, Memory> memories_;
  // By chiplet: commands that may have overwritten known bytes. Finding out means running them, so it is put off.
  std::map<int32_t, std::vector<const EngineWork*>> unchecked_work_;
  // What a program stores with some parameters. Like layers and chiplets repeat both.
  std::map<std::pair<int32_t, std::vector<int64_t>>, std::vector<ByteRange>> stores_;
};

}  // namespace tilecast::timing
