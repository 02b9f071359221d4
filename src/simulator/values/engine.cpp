#include "simulator/values/engine.h"

#include <cstring>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "isa/scalar_core.h"
#include "simulator/values/twins.h"
#include "simulator/values/units.h"
#include "support/error.h"

namespace tilecast::values {
namespace {

// Twins gain too little on a smaller command to repay finding them.
constexpr int64_t kLeastTwinMacs = 1 << 24;

// Tile instructions take effect in the order of their issue, so there is never anything to wait for.
template <typename Take>
class Issuer final : public EngineListener {
 public:
  Issuer(std::byte* scratchpad, std::byte* shared, Loans& loans, const Take& take)
      : scratchpad_(scratchpad), shared_(shared), loans_(loans), take_(take) {}

  void issue(const TileOp& op, int64_t /*cycle*/) override {
    TileWork work{op,
                  {.result = op.kind == TileKind::Store ? shared_ : scratchpad_,
                   .sources = {op.kind == TileKind::Load ? shared_ : scratchpad_, scratchpad_, scratchpad_}}};
    loans_.prepare(work.op, work.memories);
    take_(work);
  }

  void wait(uint8_t /*unit_mask*/, int64_t /*cycle*/) override {}

 private:
  std::byte* scratchpad_;
  std::byte* shared_;
  Loans& loans_;
  const Take& take_;
};

void check_loaded(const Memories& memories, const Place& scratchpad, const EngineWork& work, Loans& loans) {
  const std::span<const std::byte> words = memories.encoded_program(work.program);
  const auto found = memories.readable(scratchpad, work.program_address, work.program_address + std::ssize(words));
  loans.settle({work.program_address, work.program_address + std::ssize(words)});
  if (std::memcmp(found.data(), words.data(), words.size()) != 0) {
    fail(ErrorKind::Run, "program {} is not at byte {} of engine {}'s scratchpad", work.program, work.program_address,
         scratchpad.engine);
  }
}

}  // namespace

std::vector<EngineWork::Launch> resolve_launches(const Memories& memories, int32_t chiplet, const EngineWork& work) {
  std::vector<EngineWork::Launch> launches = work.launches.items();
  for (const EngineWork::RunTimeParameter& late : work.run_time_parameters) {
    const int64_t value = memories.word_within(chiplet, late.word, late.min, late.max, "parameter");
    for (EngineWork::Launch& launch : launches) launch.parameters[late.parameter] = value;
  }
  for (int64_t group = 0, bound = 0; work.bounds && group <= work.bounds->groups; ++group) {
    const int64_t word = work.bounds->words + group * kControlWordBytes;
    bound = memories.word_within(chiplet, word, bound, work.bounds->rows, "bound");
    for (EngineWork::Launch& launch : launches) launch.parameters.push_back(bound);
  }
  return launches;
}

std::vector<Engines::Job> Engines::jobs_of(const Command& command, int32_t chiplet,
                                           const std::vector<EngineWork::Launch>& launches) {
  const bool seeks_twins = command.macs >= kLeastTwinMacs && std::ssize(launches) >= 2 * int64_t{pool_.threads()};
  std::vector<Job> jobs;
  std::map<const std::byte*, size_t> single;  // by their weights
  for (const EngineWork::Launch& launch : launches) {
    if (seeks_twins) dma_.finish_deferred(chiplet, launch.engine);
    const std::byte* weights = seeks_twins ? dma_.loans(chiplet, launch.engine).largest_at(launch.parameters) : nullptr;
    if (const auto twin = single.extract(weights)) {
      jobs[twin.mapped()].second = &launch;
      continue;
    }
    if (weights != nullptr) single[weights] = jobs.size();
    jobs.push_back({&launch});
  }
  // With a small job for each at the end, the threads finish more nearly together.
  for (size_t end = jobs.size(), at = end - std::min<size_t>(end, pool_.threads() / 2); at < end; ++at) {
    if (jobs[at].second != nullptr) jobs.push_back({std::exchange(jobs[at].second, nullptr)});
  }
  return jobs;
}

template <typename Take>
void Engines::issue(const EngineWork& work, int32_t chiplet, const EngineWork::Launch& launch, const Take& take) {
  const Place scratchpad{Space::Scratchpad, chiplet, launch.engine};
  Loans& loans = dma_.loans(chiplet, launch.engine);
  dma_.finish_deferred(chiplet, launch.engine);
  check_loaded(memories_, scratchpad, work, loans);
  Issuer issuer(memories_.whole(scratchpad).data(), memories_.whole({Space::Shared, chiplet}).data(), loans, take);
  run_engine_program(executable_.target, executable_.programs[work.program], launch.parameters, issuer);
}

void Engines::run(const Command& command, int32_t chiplet, const std::vector<EngineWork::Launch>& launches,
                  Poller& poller) {
  const auto& work = std::get<EngineWork>(command.work);
  const std::vector<Job> jobs = jobs_of(command, chiplet, launches);
  pool_.for_each(std::ssize(jobs), [&](int64_t index) {
    const Job& job = jobs[index];
    Units units(executable_.target, pool_, poller);
    if (job.second == nullptr) {
      issue(work, chiplet, *job.first, [&](const TileWork& tile) { units.take(tile); });
    } else {
      Twins twins(units);
      issue(work, chiplet, *job.first, [&](const TileWork& tile) { twins.take_of_first(tile); });
      issue(work, chiplet, *job.second, [&](const TileWork& tile) { twins.take_of_second(tile); });
      twins.finish();
    }
    units.finish();
  });
}

}  // namespace tilecast::values
