#include "profiler/perfetto.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

namespace tilecast::profiler {
namespace {

using protozero::pbf_writer;

// The field numbers and enum values of Perfetto's messages.
namespace trace {
constexpr uint32_t kPacket = 1;
}
namespace packet {
constexpr uint32_t kTimestamp = 8, kSequenceId = 10, kTrackEvent = 11, kTrackDescriptor = 60;
}
namespace descriptor {
constexpr uint32_t kUuid = 1, kName = 2, kParentUuid = 5, kCounter = 8, kChildOrdering = 11, kSiblingOrderRank = 12,
                   kSiblingMergeBehavior = 15, kSiblingMergeKey = 16;
constexpr int32_t kExplicitOrder = 3, kMergeByKey = 3;
}  // namespace descriptor
namespace counter_descriptor {
constexpr uint32_t kUnitName = 6;
}
namespace event {
constexpr uint32_t kDebugAnnotation = 4, kType = 9, kTrackUuid = 11, kCategory = 22, kName = 23, kDoubleValue = 44,
                   kFlowId = 47, kTerminatingFlowId = 48;
constexpr int32_t kSliceBegin = 1, kSliceEnd = 2, kCounter = 4;
}  // namespace event
namespace annotation {
constexpr uint32_t kIntValue = 4, kStringValue = 6, kName = 10;
}

void add_text(pbf_writer& message, uint32_t field, std::string_view text) {
  message.add_string(field, text.data(), text.size());
}

template <typename Fill>
void add_packet(std::string& trace, Fill fill) {
  pbf_writer root(trace);
  pbf_writer message(root, trace::kPacket);
  message.add_uint32(packet::kSequenceId, 1);
  fill(message);
}

template <typename Fill>
void add_event(std::string& trace, int64_t time_ns, uint64_t uuid, int32_t type, Fill fill) {
  add_packet(trace, [&](pbf_writer& parent) {
    parent.add_uint64(packet::kTimestamp, time_ns);
    pbf_writer message(parent, packet::kTrackEvent);
    message.add_enum(event::kType, type);
    message.add_uint64(event::kTrackUuid, uuid);
    fill(message);
  });
}

void add_annotation(pbf_writer& parent, const Slice::Annotation& note) {
  pbf_writer message(parent, event::kDebugAnnotation);
  add_text(message, annotation::kName, note.first);
  if (const auto* number = std::get_if<int64_t>(&note.second)) {
    message.add_int64(annotation::kIntValue, *number);
  } else {
    add_text(message, annotation::kStringValue, std::get<std::string>(note.second));
  }
}

}  // namespace

TrackId PerfettoWriter::add_track(TrackId parent, std::string name) { return add({parent, std::move(name)}); }

TrackId PerfettoWriter::add_counter(TrackId parent, std::string name, std::string_view unit) {
  return add({parent, std::move(name), unit});
}

TrackId PerfettoWriter::add(Track track) {
  tracks_.push_back(std::move(track));
  add_lane(tracks_.size() - 1);
  return tracks_.size() - 1;
}

PerfettoWriter::Lane& PerfettoWriter::add_lane(TrackId id) {
  Track& track = tracks_[id];
  Lane& lane = track.lanes.emplace_back(Lane{++last_uuid_});
  add_packet(trace_, [&](pbf_writer& parent) {
    pbf_writer message(parent, packet::kTrackDescriptor);
    message.add_uint64(descriptor::kUuid, lane.uuid);
    add_text(message, descriptor::kName, track.name);
    if (track.parent != kNoTrack) message.add_uint64(descriptor::kParentUuid, tracks_[track.parent].lanes[0].uuid);
    message.add_int32(descriptor::kSiblingOrderRank, static_cast<int32_t>(id));
    if (track.unit.empty()) {
      message.add_enum(descriptor::kChildOrdering, descriptor::kExplicitOrder);
      message.add_enum(descriptor::kSiblingMergeBehavior, descriptor::kMergeByKey);
      add_text(message, descriptor::kSiblingMergeKey, track.name);
    } else {
      pbf_writer counter(message, descriptor::kCounter);
      add_text(counter, counter_descriptor::kUnitName, track.unit);
    }
  });
  return lane;
}

void PerfettoWriter::add_slice(const Slice& slice) {
  std::vector<Lane>& lanes = tracks_[slice.track].lanes;
  const auto free = std::ranges::find_if(lanes, [&](const Lane& lane) { return lane.free_ns <= slice.start_ns; });
  Lane& lane = free == lanes.end() ? add_lane(slice.track) : *free;
  lane.free_ns = slice.end_ns;
  add_event(trace_, slice.start_ns, lane.uuid, event::kSliceBegin, [&](pbf_writer& message) {
    add_text(message, event::kName, slice.name);
    add_text(message, event::kCategory, slice.category);
    for (const Slice::Annotation& note : slice.annotations) add_annotation(message, note);
    for (const uint64_t flow : slice.flows_out) message.add_fixed64(event::kFlowId, flow);
    for (const uint64_t flow : slice.flows_in) message.add_fixed64(event::kTerminatingFlowId, flow);
  });
  add_event(trace_, slice.end_ns, lane.uuid, event::kSliceEnd, [](pbf_writer&) {});
}

void PerfettoWriter::set_counter(TrackId counter, int64_t time_ns, double value) {
  add_event(trace_, time_ns, tracks_[counter].lanes[0].uuid, event::kCounter,
            [&](pbf_writer& message) { message.add_double(event::kDoubleValue, value); });
}

}  // namespace tilecast::profiler
