// Remembers, for every byte of a memory, who wrote it last and who has read it since.
//
// A lane runs steps in order: a queue its commands, or a unit its instructions. A step has parts (engines, segments,
// operands) that are not ordered among themselves. A clock says how many steps of each lane have ended for certain.
// Steps must be presented in an order that their waits allow, and each step's parts one after another.
#pragma once

#include <cstdint>
#include <map>
#include <memory_resource>
#include <span>
#include <vector>

#include "isa/tile_op.h"

namespace tilecast::hazards {

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;
  bool operator==(const Interval&) const = default;
};

struct Actor {
  int32_t lane = 0;
  int32_t position = 0;  // in its lane, from 0
  int32_t step = 0;
  int32_t part = 0;
};

// MayWrite conflicts as a write does, but leaves bytes as unwritten as they were.
enum class Access : uint8_t { Read, Write, MayWrite };

// Thrown by Shadow::touch, for the caller to put into words.
struct Conflict {
  Actor earlier;
  bool earlier_wrote = false;
  Interval bytes;
};

struct UnwrittenRead {
  Interval bytes;
  int32_t step = 0;
};

// The actors so far, and the lists of readers that the memories share.
class History {
 public:
  static constexpr int32_t kNone = -1;
  struct Reader {
    int32_t actor;
    int32_t next;
  };

  // The clock must stay valid while the actor is current.
  void begin(const Actor& actor, std::span<const int32_t> clock);
  int32_t current() const { return static_cast<int32_t>(actors_.size()) - 1; }
  const Actor& actor(int32_t index) const { return actors_[index]; }
  const Reader& reader(int32_t list) const { return readers_[list]; }
  // Whether the actor is the current one or has ended before it.
  bool precedes(int32_t index) const;
  // The list with the current actor added, and without the readers that it stands in for.
  int32_t with_current_reader(int32_t list);

 private:
  std::vector<Actor> actors_;
  std::vector<Reader> readers_;
  std::map<int32_t, int32_t> extended_;  // the current actor's lists, so that equal neighbours stay equal
  std::span<const int32_t> clock_;
};

class Shadow {
 public:
  explicit Shadow(std::pmr::memory_resource* pool) : pieces_({{0, State{}}}, pool), finger_(pieces_.begin()) {}
  Shadow(const Shadow&) = delete;
  Shadow& operator=(const Shadow&) = delete;

  void touch(History& history, Access access, Interval bytes);
  void touch(History& history, Access access, const Footprint& footprint);
  std::vector<Interval> written() const;
  const std::vector<UnwrittenRead>& unwritten_reads() const { return unwritten_reads_; }

 private:
  struct State {
    int32_t writer = History::kNone;
    int32_t readers = History::kNone;
    bool written = false;
    bool operator==(const State&) const = default;
  };
  using Pieces = std::pmr::map<int64_t, State>;  // each lasts until the next begins

  Pieces::iterator split_at(int64_t address);
  void update(History& history, Access access, State& state, Interval bytes);

  Pieces pieces_;
  Pieces::iterator finger_;  // where the last run ended; the next is usually near
  std::vector<UnwrittenRead> unwritten_reads_;
};

}  // namespace tilecast::hazards
