// The control words of every chiplet, as a run without values sees them. A word never written is 0.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "executable/executable.h"
#include "isa/access.h"

namespace tilecast::timing {

class ControlWords {
 public:
  explicit ControlWords(const Executable& executable)
      : most_(executable.target.control_bytes() / kControlWordBytes),
        words_(executable.devices * executable.target.chiplets) {}

  // An address outside control memory is left to a run with values, which traps.
  void write(int32_t chiplet, int64_t address, int64_t value) {
    const auto index = static_cast<size_t>(address / kControlWordBytes);
    if (index >= most_) return;
    if (index >= words_[chiplet].size()) words_[chiplet].resize(index + 1);
    words_[chiplet][index] = value;
  }
  int64_t read(int32_t chiplet, int64_t address) const {
    const auto index = static_cast<size_t>(address / kControlWordBytes);
    return index < words_[chiplet].size() ? words_[chiplet][index] : 0;
  }

  bool skips(int32_t chiplet, const Command& command) const {
    return command.predicate && read(chiplet, *command.predicate) == 0;
  }
  // These clamp, because a word that was computed from assumed data may lie outside its range.
  int64_t outer_count(int32_t chiplet, const Segment& segment) const {
    const int64_t most = segment.loops.front().count;
    const int64_t count = segment.count_word ? std::clamp<int64_t>(read(chiplet, *segment.count_word), 0, most) : most;
    if (!segment.offsets || !segment.offsets->skips_negative) return count;
    int64_t kept = 0;
    for (int64_t at = 0; at < count; ++at) {
      if (read(chiplet, segment.offsets->words + at * int64_t{sizeof(int64_t)}) >= 0) ++kept;
    }
    return kept;
  }
  int64_t parameter(int32_t chiplet, const EngineWork::RunTimeParameter& parameter) const {
    return std::clamp(read(chiplet, parameter.word), parameter.min, parameter.max);
  }
  std::vector<int64_t> bounds(int32_t chiplet, const EngineWork::RunTimeBounds& bounds) const {
    std::vector<int64_t> values;
    for (int64_t group = 0; group <= bounds.groups; ++group) {
      const int64_t least = values.empty() ? 0 : values.back();
      values.push_back(std::clamp(read(chiplet, bounds.words + group * kControlWordBytes), least, bounds.rows));
    }
    return values;
  }

 private:
  size_t most_;
  std::vector<std::vector<int64_t>> words_;
};

}  // namespace tilecast::timing
