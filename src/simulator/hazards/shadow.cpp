#include "simulator/hazards/shadow.h"

#include <iterator>

namespace tilecast::hazards {

void History::begin(const Actor& actor, std::span<const int32_t> clock) {
  actors_.push_back(actor);
  extended_.clear();
  clock_ = clock;
}

bool History::precedes(int32_t index) const {
  const Actor& other = actors_[index];
  const Actor& now = actors_.back();
  if (other.step == now.step) return other.part == now.part;
  return other.lane == now.lane || other.position < clock_[other.lane];
}

int32_t History::with_current_reader(int32_t list) {
  // A step's first reading part stands in for its later ones.
  if (list != kNone && actors_[readers_[list].actor].step == actors_.back().step) return list;
  const auto [known, fresh] = extended_.try_emplace(list, kNone);
  if (!fresh) return known->second;
  const auto prepend = [this, &head = known->second](int32_t actor) {
    readers_.push_back({actor, head});
    head = static_cast<int32_t>(readers_.size()) - 1;
  };
  for (; list != kNone; list = readers_[list].next) {
    if (!precedes(readers_[list].actor)) prepend(readers_[list].actor);
  }
  prepend(current());
  return known->second;
}

Shadow::Pieces::iterator Shadow::split_at(int64_t address) {
  constexpr int kNearPieces = 4;
  auto after = finger_;
  for (int steps = 0; steps < kNearPieces && after != pieces_.end() && after->first <= address; ++steps) ++after;
  const bool found = finger_->first <= address && (after == pieces_.end() || after->first > address);
  if (!found) after = pieces_.upper_bound(address);
  const auto holder = std::prev(after);
  finger_ = holder->first == address ? holder : pieces_.emplace_hint(after, address, holder->second);
  return finger_;
}

void Shadow::update(History& history, Access access, State& state, Interval bytes) {
  if (state.writer != History::kNone && !history.precedes(state.writer)) {
    throw Conflict{history.actor(state.writer), true, bytes};
  }
  if (access == Access::Read) {
    // Only the first such read matters: the later ones ask for the same bytes.
    if (!state.written && state.readers == History::kNone) {
      unwritten_reads_.push_back({bytes, history.actor(history.current()).step});
    }
    state.readers = history.with_current_reader(state.readers);
    return;
  }
  for (int32_t list = state.readers; list != History::kNone; list = history.reader(list).next) {
    const int32_t reader = history.reader(list).actor;
    if (!history.precedes(reader)) throw Conflict{history.actor(reader), false, bytes};
  }
  state = {history.current(), History::kNone, state.written || access == Access::Write};
}

void Shadow::touch(History& history, Access access, Interval bytes) {
  if (bytes.begin >= bytes.end) return;
  auto piece = split_at(bytes.begin);
  const auto stop = split_at(bytes.end);
  while (piece != stop) {
    const auto next = std::next(piece);
    update(history, access, piece->second, {piece->first, next->first});
    if (piece != pieces_.begin() && std::prev(piece)->second == piece->second) pieces_.erase(piece);
    piece = next;
  }
  finger_ = std::prev(stop);
  if (finger_->second == stop->second) pieces_.erase(stop);
}

void Shadow::touch(History& history, Access access, const Footprint& footprint) {
  Axes index{};
  int64_t address = footprint.address;
  for (int64_t left = footprint.runs(); left > 0; --left) {
    touch(history, access, Interval{address, address + footprint.run_bytes});
    for (int loop = 0; loop < footprint.loops; ++loop) {
      address += footprint.strides[loop];
      if (++index[loop] < footprint.counts[loop]) break;
      address -= footprint.strides[loop] * footprint.counts[loop];
      index[loop] = 0;
    }
  }
}

std::vector<Interval> Shadow::written() const {
  std::vector<Interval> intervals;
  bool inside = false;
  for (const auto& [address, state] : pieces_) {
    if (state.written && !inside) intervals.push_back({address, address});
    if (!state.written && inside) intervals.back().end = address;
    inside = state.written;
  }
  return intervals;
}

}  // namespace tilecast::hazards
