// Writes tracks, slices and counters in Perfetto's protobuf trace format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tilecast::profiler {

using TrackId = uint64_t;
inline constexpr TrackId kNoTrack = 0;

struct Slice {
  using Annotation = std::pair<std::string_view, std::variant<int64_t, std::string>>;

  TrackId track = kNoTrack;
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  std::string name;
  std::string_view category;
  std::vector<Annotation> annotations;
  std::vector<uint64_t> flows_out;
  std::vector<uint64_t> flows_in;
};

class PerfettoWriter {
 public:
  // Tracks appear in the order in which they were added. A group is a track that is the parent of others.
  TrackId add_track(TrackId parent, std::string name);
  TrackId add_counter(TrackId parent, std::string name, std::string_view unit);

  // Each track's slices must come in the order of their starts. They may overlap.
  void add_slice(const Slice& slice);
  void set_counter(TrackId counter, int64_t time_ns, double value);

  std::string finish() && { return std::move(trace_); }

 private:
  // Perfetto gives wrong durations to slices that overlap on one uuid. Lanes have a uuid each, and show as one track.
  struct Lane {
    uint64_t uuid = 0;
    int64_t free_ns = 0;
  };
  struct Track {
    TrackId parent = kNoTrack;
    std::string name;
    std::string_view unit;  // of a counter
    std::vector<Lane> lanes;
  };

  TrackId add(Track track);
  Lane& add_lane(TrackId id);

  std::string trace_;
  std::vector<Track> tracks_ = {Track{}};
  uint64_t last_uuid_ = 0;
};

}  // namespace tilecast::profiler
