// The programs of the Compute Library.
#pragma once

#include <cstdint>
#include <vector>

#include "compute_library/library.h"

namespace tilecast {

// These two fill in a tiling's program, parameters and workspace from its share and tile.
void write_contraction(const Kernel& kernel, bool overlap_units, Tiling& tiling);
void write_attention(const Kernel& kernel, bool overlap_units, Tiling& tiling);

// What a program's writer asks for, whatever the tile.
struct VectorPass {
  Arithmetic op = Arithmetic::Convert;
  AxisList axes;
  bool folds = false;
};
struct BufferRequest {
  Format format = Format::F32;
  AxisList axes;
  int64_t copies = 1;
  int64_t spare = 0;
};
struct AttentionOutline {
  std::vector<VectorPass> only_turn;     // of a tile that has all the keys
  std::vector<VectorPass> merging_turn;  // of one that has some
  std::vector<BufferRequest> buffers;    // at most, besides the operands'
};
AttentionOutline outline_attention(const Kernel& kernel);

// Of a tile of narrow weights, once it is unpacked. The last is the one along which the codes lie.
AxisList unpacked_axes(const Kernel& kernel);

// Where the results of a body's steps live. A slot is reused as soon as its value is dead.
struct Temporaries {
  static constexpr int kAccumulator = -1;
  struct Slot {
    Format format = Format::F32;
    bool per_row = false;
  };

  std::vector<Slot> slots;
  std::vector<int> slot_of_step;  // for all but the last, which writes the output
};
Temporaries assign_temporaries(const Kernel& kernel);

// A General Compute Engine program that checks indices and turns each into the byte offset of a table's row.
enum GatherParameter : uint8_t { kIndexAddress, kIndexStride, kIndexCount, kRowCount, kRowStride, kOffsetWords };
Program gather_program(Space index_space, Format index_format);
double gather_program_ns(const Target& target, int64_t indices);

// One that writes, for each of a list of lengths, how many of the kMostKeys keys from kFirstKey on lie within it; and
// after those, their sum.
enum CountParameter : uint8_t { kLengthAddress, kLengthStride, kLengthCount, kFirstKey, kMostKeys, kCountWords };
Program count_program(Space length_space, Format length_format);

// One that turns such counts and block tables into the byte offset, in a pool, of each sequence's granules of keys. One
// past the count gets -1.
namespace page {
enum Parameter : uint8_t {
  kTableAddress,
  kTableStride,
  kSequences,
  kCountWords,
  kFirstKey,
  kGranules,
  kGranuleRows,
  kBlockRows,
  kBlocks,
  kRowBytes,
  kOffsetWords
};
}  // namespace page
Program page_program(Space table_space, Format table_format);

// One that launches a kernel for each block that each of a list of lengths has entered, its next token included.
namespace launch {
enum Parameter : uint8_t { kLengthAddress, kLengthStride, kSequences, kBlockRows, kCount };
}  // namespace launch
Program launch_program(Space length_space, Format length_format);

// Those that decide a branch, from a flag (a Bool in DRAM) and a loop's counter.
enum class DecisionProgram : uint8_t { ZeroCounter, IfSet, IfClear, IfTripsLeft, IfTripsLeftAndClear };
enum DecisionParameter : uint8_t { kFlagAddress, kMostTrips, kCounterWord, kBranchWord };
Program decision_program(DecisionProgram kind);

}  // namespace tilecast
