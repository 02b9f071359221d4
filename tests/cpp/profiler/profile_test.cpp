#include "profiler/profile.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <protozero/pbf_reader.hpp>
#include <set>

#include "support/error.h"
#include "support/file.h"
#include "timing_rig.h"

namespace tilecast::rig {
namespace {

using enum CommandKind;
using testing::Contains;
using testing::ElementsAre;

Profile profile_of(const Rig& rig, int calls = 1, int in_flight = 1) {
  return {std::make_shared<const Executable>(rig.executable), calls, in_flight};
}

TEST(Summary, MatchesFiguresWorkedOutByHand) {
  Rig rig = pipeline();
  rig.executable.target.host.call_us = 2;
  rig.entry().compulsory_bytes = 1000;
  const Summary summary = profile_of(rig, 3).summary();
  EXPECT_NEAR(summary.latency_us, 7.622, 1e-9);
  EXPECT_NEAR(summary.device_us, 5.022 - 0.9, 1e-9);
  EXPECT_NEAR(summary.host_us, 1.1, 1e-9);
  EXPECT_NEAR(summary.calls_per_s, 1e6 / 7.622, 1e-3);
  EXPECT_NEAR(summary.bound_us, 5000 / 800e3, 1e-9);
  EXPECT_NEAR(summary.reference_us, 5000 / 400e3, 1e-9);
  EXPECT_EQ(summary.macs, 5000);
  EXPECT_EQ(summary.dram_bytes, 3000);
  EXPECT_EQ(summary.commands.at("Task DMA"), 2);
  EXPECT_NEAR(summary.split.compute_us, 1.052, 1e-9);
  EXPECT_NEAR(summary.split.dma_us, 0.33, 1e-9);
  EXPECT_NEAR(summary.split.total_us(), 5.622, 1e-9);
  EXPECT_NEAR(summary.layers[3].start_us, 3.34, 1e-9);
  EXPECT_NEAR(summary.layers[3].time_us, 1.362, 1e-9);
  EXPECT_EQ(summary.layers[3].limit, "tensor unit");
  EXPECT_EQ(summary.layers[2].limit, "start-up/sync");
  EXPECT_NEAR(summary.per_device[0].tensor_us, 1.0 / 8, 1e-9);
  EXPECT_TRUE(summary.host_ops.empty());
}

TEST(Summary, CallsInFlightRaiseThroughputAndStillAddUp) {
  const Summary summary = profile_of(pipeline(), 6, 3).summary();
  EXPECT_GT(summary.calls_per_s, 1.5 * profile_of(pipeline(), 6).summary().calls_per_s);
  EXPECT_GT(summary.queued_us, 0);
  EXPECT_NEAR(summary.driver_us + summary.queued_us + summary.split.total_us(), summary.latency_us, 1e-9);
  EXPECT_THROW(profile_of(pipeline(), 0), Error);
}

TEST(Summary, CountsHiddenDmaAndHostOps) {
  Rig rig;
  rig.add({Engines}, rig.rows({kMac}));
  rig.add({TaskDma}, copy(dram(), shared(), 52'200));
  rig.add({Host}, HostOp{.op = "top_k"});
  const Summary summary = profile_of(rig).summary();
  EXPECT_NEAR(summary.dma_hidden, 511.0 / 1022, 1e-9);
  EXPECT_EQ(summary.layers[0].time_us, 0);
  EXPECT_EQ(summary.layers[1].limit, "DRAM");
  EXPECT_THAT(summary.host_ops, ElementsAre("layer2"));
}

// Reads a saved trace back by Perfetto's field numbers.
class ReadTrace {
 public:
  explicit ReadTrace(const Profile& profile) {
    const std::string path = testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name() + ".pb";
    profile.save_trace(path);
    const Bytes bytes = read_file(path);
    protozero::pbf_reader trace(reinterpret_cast<const char*>(bytes.data.data()), bytes.data.size());
    while (trace.next(1)) read_packet(trace.get_message());
    std::filesystem::remove(path);
  }

  std::set<std::string> tracks;
  std::vector<std::string> slices;  // "track: name start-end"
  std::map<std::string, double> counter_peaks;
  std::multiset<uint64_t> flows_out;
  std::multiset<uint64_t> flows_in;

 private:
  // A message's fields, with integers as decimal text.
  using Fields = std::multimap<uint32_t, std::string>;

  static Fields fields_of(protozero::pbf_reader message) {
    Fields fields;
    while (message.next()) {
      const uint32_t tag = message.tag();
      if (message.wire_type() == protozero::pbf_wire_type::length_delimited) {
        fields.emplace(tag, message.get_string());
      } else {
        const bool fixed = message.wire_type() == protozero::pbf_wire_type::fixed64;
        fields.emplace(tag, std::to_string(fixed ? message.get_fixed64() : message.get_uint64()));
      }
    }
    return fields;
  }
  static std::string get(const Fields& fields, uint32_t tag) {
    return fields.contains(tag) ? fields.find(tag)->second : "";
  }

  void read_packet(protozero::pbf_reader message) {
    const Fields packet = fields_of(message);
    if (packet.contains(60)) {
      const Fields track = fields_of(protozero::pbf_reader(get(packet, 60)));
      tracks.insert(paths_[get(track, 1)] = paths_[get(track, 5)] + "/" + get(track, 2));
    } else {
      read_event(fields_of(protozero::pbf_reader(get(packet, 11))), get(packet, 8));
    }
  }

  void read_event(const Fields& event, const std::string& time) {
    const std::string uuid = get(event, 11);
    if (get(event, 9) == "1") {
      EXPECT_GE(std::stoll(time), free_ns_[uuid]) << "slices overlap on one uuid";
      slices.push_back(paths_[uuid] + ": " + get(event, 23) + " " + time);
    } else if (get(event, 9) == "2") {
      slices.back() += "-" + time;
      free_ns_[uuid] = std::stoll(time);
    } else {
      double& peak = counter_peaks[paths_[uuid]];
      peak = std::max(peak, std::bit_cast<double>(static_cast<uint64_t>(std::stoull(get(event, 44)))));
    }
    for (const auto& [tag, value] : event) {
      if (tag == 47 || tag == 48) (tag == 47 ? flows_out : flows_in).insert(std::stoull(value));
    }
  }

  std::map<std::string, std::string> paths_;
  std::map<std::string, int64_t> free_ns_;
};

TEST(Trace, OneChipletHasNoGroups) {
  const ReadTrace trace(profile_of(pipeline(), 2, 2));
  EXPECT_EQ(trace.tracks.size(), 2 + 8 + 3);
  EXPECT_EQ(trace.slices.size(), 2 * (7 + 2));
  EXPECT_THAT(trace.slices, Contains("/Device 0/Neural Engine Clusters: 1_layer3_0 4742-6094"));
  EXPECT_THAT(trace.slices, Contains("/Device 0/Host: Device Workload_0 900-5022"));
  EXPECT_THAT(trace.slices, Contains(testing::StartsWith("/Device 0/Host: Profiling Overhead 5622-")));
  EXPECT_EQ(std::set(trace.flows_out.begin(), trace.flows_out.end()).size(), 2 * 6);
  EXPECT_EQ(trace.flows_out, trace.flows_in);
  EXPECT_EQ(trace.counter_peaks.at("/Device 0/DRAM bandwidth"), 100);
  EXPECT_EQ(trace.counter_peaks.at("/Device 0/SRAM in use (shared memory)"), 2000);
  EXPECT_EQ(trace.counter_peaks.at("/Device 0/SRAM in use (scratchpads)"), 2000 + 4);
}

TEST(Trace, ChipletsHaveGroupsAndStackedWindows) {
  const Profile profile = profile_of(pipeline(4), 2, 2);
  const ReadTrace trace(profile);
  EXPECT_EQ(trace.tracks.size(), 4 + 4 * (1 + 7 + 3));
  EXPECT_THAT(trace.slices, Contains("/Device 0/Chiplet 0/Task DMA: 1_W1_layer2_0 4212-4732"));
  EXPECT_THAT(trace.slices, Contains("/Device 0/Host: 1_layer0_0 700-1400"));
  EXPECT_THAT(trace.slices, Contains("/Device 0/Device Workload: Device Workload_1 1800-7424"));
  EXPECT_THAT(trace.slices, Contains(testing::HasSubstr("Host: Profile Readback")).Times(2));
  EXPECT_EQ(profile.commands()[9].name, "1_W1_layer2_0");
}

TEST(Trace, CollectivesGetTheirTracksWhereTheTargetHasThem) {
  Rig rig(4, 2);
  rig.entry().collectives = {"all_gather(x)"};
  const Wait sent = rig.add({DeviceHdma, 0}, copy(dram(0), dram(4), 2000));
  rig.last().collective = 0;
  rig.add({DeviceSync, 4}, Confirmation{}, {sent});
  rig.last().collective = 0;
  EXPECT_FALSE(ReadTrace(profile_of(rig)).tracks.contains("/Device 1/CCL"));
  rig.executable.target.device_link.collectives = true;
  const ReadTrace trace(profile_of(rig));
  EXPECT_THAT(trace.slices, Contains("/Device 1/CCL Workload: 0_all_gather(x) 0-1800"));
  EXPECT_THAT(trace.slices, Contains("/Device 1/CCL/CCL Command: 0_all_gather(x) 1700-1800"));
}

}  // namespace
}  // namespace tilecast::rig
