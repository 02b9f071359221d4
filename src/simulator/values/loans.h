// Weights never change, so their copy in a scratchpad need not be made until something could tell.
//
// A *loan* is a range of a scratchpad whose bytes still lie in DRAM. A tile that reads inside one reads them there.
// Anything else that touches a loan *settles* that part of it first, by making the copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

#include "isa/access.h"
#include "simulator/values/copy.h"
#include "tile_math/run_tile.h"

namespace tilecast::values {

// Those of one scratchpad.
class Loans {
 public:
  explicit Loans(std::byte* scratchpad) : scratchpad_(scratchpad) {}

  // Runs a copy into the scratchpad, or turns it into a loan.
  void receive(const Copy& copy);
  // Points the op's sources at what is lent, and settles whatever else it touches. The op gives the same bits as
  // before.
  void prepare(TileOp& op, TileMemories& memories);
  void settle(ByteRange range);
  // Where the largest loan that begins at one of these addresses lies, or null.
  const std::byte* largest_at(std::span<const int64_t> addresses) const;

 private:
  // Runs that are adjacent in the scratchpad, from `origin` on.
  struct Loan {
    int64_t begin = 0;  // of what is left
    int64_t origin = 0;
    const std::byte* from = nullptr;
    int64_t run_bytes = 0;
    int64_t source_stride = 0;

    const std::byte* source_of(int64_t address) const {
      return from + (address - origin) / run_bytes * source_stride + (address - origin) % run_bytes;
    }
  };

  bool touches(ByteRange range) const;
  bool borrow(TileOp& op, int source, ByteRange range, TileMemories& memories) const;
  // Without settling, for a range that is about to be overwritten.
  void end(ByteRange range, bool settles);

  std::byte* scratchpad_;
  std::map<int64_t, Loan> loans_;  // by their ends
};

}  // namespace tilecast::values
