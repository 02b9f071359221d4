#include "compiler/split/group_options.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "compiler/ir/piece_graph.h"
#include "compiler/split/pass_tracer.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr auto kPassCounts = std::to_array<int64_t>({2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512});
constexpr double kMostRecomputation = 3;
constexpr int64_t kTypicalProgramBytes = 1536;
constexpr double kLongOp = 320;  // in start-ups
// Thinner strips of an image are mostly halo.
constexpr int64_t kLeastStripRows = 8;
// Of a convolution's or a pool's axes.
enum ImageAxis : uint8_t { kImages, kRows, kColumns, kChannels };

// Two passes in a row stand for all: the first along the axis that changes fastest, which finds no halos and so is the
// largest, and the next. Along other axes they lie in the middle.
class TwoPasses {
 public:
  TwoPasses(const OpGraph& graph, const Op& last, const Shape& band)
      : graph_(graph), first_(graph, nullptr), second_(graph, &first_) {
    const Shape& extents = last.kernel()->extents;
    Box box{band, band};
    size_t fastest = 0;
    for (size_t axis = 0; axis < band.size(); ++axis) {
      const int64_t count = ceil_div(extents[axis], band[axis]);
      box.begin[axis] *= (count - 1) / 2;
      passes_ *= real(count);
      full_passes_ *= real(extents[axis]) / real(band[axis]);
      if (count > 1) fastest = axis;
    }
    strips_ = passes_ / real(ceil_div(extents[fastest], band[fastest]));
    box.begin[fastest] = 0;
    first_.trace(last, box);
    if (band[fastest] < extents[fastest]) box.begin[fastest] = band[fastest];
    box.extents[fastest] = std::min(band[fastest], extents[fastest] - box.begin[fastest]);
    second_.trace(last, box);
  }

  double passes() const { return passes_; }
  const std::map<TensorId, Box>& needs() const { return first_.needs(); }

  // Returns how often each of the op's results is computed.
  double trace(const Op& op) {
    first_.trace(op);
    const std::optional<Op> part = second_.trace(op);
    const double done = part ? real(element_count(part->kernel()->extents)) : 0;
    return std::max(full_passes_ * done / real(element_count(op.kernel()->extents)), 1.0);
  }

  int64_t band_bytes(TensorId tensor) const { return std::max(bytes_in(first_, tensor), bytes_in(second_, tensor)); }

  int64_t halo_bytes(TensorId tensor) const {
    const PassTracer::Band* band = second_.band_of(tensor);
    return band != nullptr && band->halo ? volume(*band->halo) * size_bytes(graph_[tensor].format) : 0;
  }

  double read_bytes(TensorId tensor) const {
    return strips_ * real(bytes_in(first_, tensor)) + (passes_ - strips_) * real(bytes_in(second_, tensor));
  }

 private:
  int64_t bytes_in(const PassTracer& pass, TensorId tensor) const {
    const auto need = pass.needs().find(tensor);
    return need == pass.needs().end() ? 0 : volume(need->second) * size_bytes(graph_[tensor].format);
  }

  const OpGraph& graph_;
  PassTracer first_;
  PassTracer second_;
  double passes_ = 1;
  double full_passes_ = 1;  // a short one at the end of an axis counts in part
  double strips_ = 1;
};

}  // namespace

double dram_cost_ns(const Target& target, double bytes) {
  const double busy_ns = link_ns(target, LinkKind::Dram, bytes);
  return busy_ns + traffic_price_ns(busy_ns);
}

Shape band_for(const Kernel& kernel, int64_t passes) {
  Shape band = kernel.extents;
  for (int axis = 0; axis < kernel.parallel_axes && kernel.can_cut(axis); ++axis) {
    band[axis] = ceil_div(band[axis], passes);
    passes = ceil_div(passes, ceil_div(kernel.extents[axis], band[axis]));
  }
  return band;
}

GroupOptions::GroupOptions(const OpGraph& graph, const ChipletOps& chiplet, int64_t shared_bytes,
                           ComputeLibrary& library)
    : graph_(graph), ops_(chiplet.ops), shared_bytes_(shared_bytes), library_(library), weights_(ops_.size()) {
  // The Command Processor reads indices from the host where they land.
  std::set<TensorId> only_indices;
  for (const auto& [position, tensor] : chiplet.uses) {
    const auto [entry, is_first] = lives_.try_emplace(tensor, TensorLife{position, position, graph[tensor].bytes()});
    TensorLife& life = entry->second;
    life.last = position;
    // A gather's transfer reads DRAM.
    const Op& op = op_at(position);
    const bool is_table = op.kernel() != nullptr && op.kernel()->core == Core::Gather && tensor == op.inputs[0];
    life.needs_dram |= is_table || graph[tensor].state != nullptr;
    const bool is_from_host =
        std::holds_alternative<Exchange>(op.work) && !op.inputs.empty() && graph[op.inputs[0]].chiplet == kHost;
    const bool is_indices = op.kernel() != nullptr && op.kernel()->core == Core::Gather && tensor == op.inputs[1];
    if (is_first && is_from_host) only_indices.insert(tensor);
    if (!is_first && !is_indices) only_indices.erase(tensor);
  }
  for (const TensorId tensor : only_indices) {
    TensorLife& life = lives_.at(tensor);
    life.needs_dram |= life.last > life.first;
  }
}

bool GroupOptions::runs_on_engines(size_t position) const {
  return op_at(position).kernel() != nullptr && op_at(position).kernel()->runs_on_engines();
}

const GroupOptions::Weights& GroupOptions::weights_at(size_t position) {
  std::optional<Weights>& known = weights_[position];
  if (known) return *known;
  Kernel kernel = *op_at(position).kernel();
  kernel.keeps_weights = true;
  const Spread& spread = library_.spread(kernel);
  known = Weights{spread.time_ns, spread.preloaded_bytes};
  for (const Access& input : kernel.inputs)
    known->dram_bytes += input.preloaded ? input.patch_bytes(kernel.extents) : 0;
  return *known;
}

int64_t GroupOptions::partial_bytes(size_t position) const {
  const Kernel* kernel = op_at(position).kernel();
  if (kernel == nullptr || kernel->core != Core::Mac || kernel->routing || !kernel->inputs[1].preloaded) return 0;
  const Target& target = library_.target();
  Shape columns = kernel->extents;
  std::fill_n(columns.begin(), kernel->parallel_axes - 1, 1);
  int64_t& width = columns[kernel->parallel_axes - 1];
  width = std::min(width, target.engine.mac_columns);
  if (kernel->inputs[1].patch_bytes(columns) <= piece_limit_bytes(target, *kernel)) return 0;
  Shape results = kernel->parallel_extents();
  results.back() = std::min(results.back(), target.engines() * width);
  return element_count(results) * size_bytes(kernel->accumulator);
}

// First those that fewest engines hold a copy of, since they save most traffic for their room.
std::vector<bool> GroupOptions::kept_weights(size_t first, size_t last) {
  const Target& target = library_.target();
  std::vector<size_t> positions(last - first + 1);
  std::iota(positions.begin(), positions.end(), first);
  std::ranges::stable_sort(positions, {}, [&](size_t position) {
    return real(weights_at(position).held_bytes) / real(weights_at(position).dram_bytes + 1);
  });
  std::vector<bool> kept(positions.size());
  // Returns the largest piece of those that are left.
  const auto fill = [&](int64_t room_bytes) {
    int64_t passing_bytes = 0;
    for (const size_t position : positions) {
      const int64_t bytes = weights_at(position).held_bytes;
      const int64_t limit_bytes = piece_limit_bytes(target, *op_at(position).kernel());
      const bool is_kept = bytes <= limit_bytes && bytes + kTypicalProgramBytes <= room_bytes;
      kept[position - first] = is_kept;
      if (is_kept) room_bytes -= bytes + kTypicalProgramBytes;
      if (!is_kept) passing_bytes = std::max(passing_bytes, std::min(bytes, limit_bytes) + kTypicalProgramBytes);
    }
    return passing_bytes;
  };
  // The others pass through two at a time.
  for (int64_t reserved_bytes = 0, passing_bytes = 0;; reserved_bytes = passing_bytes) {
    passing_bytes = fill(most_kept_bytes(target) - 2 * reserved_bytes);
    if (passing_bytes <= reserved_bytes) return kept;
  }
}

double GroupOptions::refetched_bytes(size_t first, size_t last) {
  if (std::exchange(refetched_last_, last) != last) refetched_bytes_.clear();
  const auto [entry, is_new] = refetched_bytes_.try_emplace(first);
  if (!is_new) return entry->second;
  const std::vector<bool> kept = kept_weights(first, last);
  for (size_t at = 0; at < kept.size(); ++at) entry->second += kept[at] ? 0 : real(weights_at(first + at).dram_bytes);
  return entry->second;
}

bool GroupOptions::can_join(size_t position, size_t last) const {
  const Op& op = op_at(position);
  // Predicated pieces must update their carry where it is, and each pass would read the experts again.
  if (!runs_on_engines(position) || op.kernel()->resumes || op.kernel()->routing) return false;
  if (position == last) return true;
  const TensorLife& life = lives_.at(op.outputs[0]);
  if (life.last > last || life.needs_dram) return false;
  // An update in place would overtake the reads of later passes.
  const TensorId end_result = op_at(last).outputs[0];
  return op.outputs[0] != end_result && std::ranges::count(op.inputs, end_result) == 0;
}

bool GroupOptions::offer(size_t last, const Shape& band, const Offer& offer) {
  if (!can_join(last, last)) return false;
  const Target& target = library_.target();
  const Kernel& end = *op_at(last).kernel();
  TwoPasses passes(graph_, op_at(last), band);
  GroupOption option{.last = last, .band = band, .passes = passes.passes()};
  std::set<TensorId> inside;
  std::array<int64_t, kMostOpsInGroup> band_bytes{};
  int64_t halo_bytes = 0;
  size_t earliest_writer = last;
  const auto starts_ns = [&](size_t position) {
    const int64_t pieces = std::max<int64_t>(ceil_div(weights_at(position).held_bytes, preload_limit_bytes(target)), 1);
    const double startup = startup_ns(target, CommandKind::Engines);
    // Low traffic is an aim of its own, and worth the little that a long op on an image loses.
    const bool is_long = end.parallel_axes > kChannels && weights_at(position).time_ns > kLongOp * startup;
    return (option.passes - 1) * real(pieces) * (is_long ? 1.5 : 4) * startup;
  };
  double engine_ns = starts_ns(last);
  int64_t most_partial_bytes = partial_bytes(last);
  bool is_too_large = false;
  for (size_t back = 1; back <= std::min(last, kMostOpsInGroup - 1); ++back) {
    option.first = last - back;
    const Op& op = op_at(option.first);
    if (!can_join(option.first, last) || !passes.needs().contains(op.outputs[0])) break;
    const double repeats = passes.trace(op);
    if (repeats > kMostRecomputation) break;
    engine_ns += weights_at(option.first).time_ns * (repeats - 1) + starts_ns(option.first);
    if (const TensorId result = op.outputs[0]; inside.insert(result).second) {
      const TensorLife& life = lives_.at(result);
      earliest_writer = std::min(earliest_writer, life.first);
      const int64_t bytes = passes.band_bytes(result);
      for (size_t at = last - life.last; at <= std::min(last - life.first, kMostOpsInGroup - 1); ++at) {
        band_bytes.at(at) += bytes;
      }
      if (const int64_t halo = passes.halo_bytes(result); halo > 0) {
        halo_bytes += halo;
        const double copy_ns = transfer_ns(target, CommandKind::TaskDma, LinkKind::SharedMemory, real(2 * halo));
        engine_ns += traffic_price_ns(2 * (option.passes - 1) * copy_ns);
      }
    }
    most_partial_bytes = std::max(most_partial_bytes, partial_bytes(option.first));
    option.partial_bytes = static_cast<int64_t>(real(most_partial_bytes) / option.passes);
    option.band_bytes = std::ranges::max(band_bytes) + halo_bytes;
    if (option.band_bytes > shared_bytes_) return true;
    if (earliest_writer < option.first) continue;

    option.overhead_ns = engine_ns + dram_cost_ns(target, (option.passes - 1) * refetched_bytes(option.first, last));
    option.outside = {{&lives_.at(op_at(last).outputs[0]), real(end.output.patch_bytes(end.extents))}};
    for (const auto& [tensor, box] : passes.needs()) {
      if (!inside.contains(tensor)) option.outside.emplace_back(&lives_.at(tensor), passes.read_bytes(tensor));
    }
    is_too_large |= !offer(option) && option.band_bytes > shared_bytes_ / 16;
  }
  return is_too_large;
}

void GroupOptions::offer_all(size_t last, const Offer& offer_one) {
  const Kernel& kernel = *op_at(last).kernel();
  const bool is_image = kernel.parallel_axes > kChannels && kernel.can_cut(kImages);
  bool has_long_rows = false;
  Shape previous = kernel.extents;
  for (const int64_t passes : kPassCounts) {
    const Shape band = band_for(kernel, passes);
    if (band == std::exchange(previous, band)) continue;
    if (!offer(last, band, offer_one)) break;
    has_long_rows = is_image && band[kRows] < kLeastStripRows;
  }
  // Passes then run along strips of rows. They keep the halos within a strip, and repeat those between strips.
  Shape band = kernel.extents;
  for (int64_t strips = 2; has_long_rows && kernel.extents[kRows] >= strips * kLeastStripRows; strips *= 2) {
    band[kImages] = 1;
    band[kRows] = ceil_div(kernel.extents[kRows], strips);
    bool is_too_large = true;
    for (int64_t passes = 4; is_too_large && passes <= kernel.extents[kColumns]; passes *= 2) {
      band[kColumns] = ceil_div(kernel.extents[kColumns], passes);
      is_too_large = offer(last, band, offer_one);
    }
  }
}

}  // namespace tilecast
