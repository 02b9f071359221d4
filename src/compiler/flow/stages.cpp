// A *gap* lies between a mark (marks.h) and the next, and has the first one's number. A stage ends in a gap.
#include "compiler/flow/stages.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <string>

#include "compiler/flow/sections.h"
#include "compiler/flow/work.h"
#include "graph/queries.h"
#include "isa/cost.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

// The search takes time that grows with the square of these.
constexpr size_t kMostCandidates = 1024;
// A hand-over runs beside both its stages. It adds only to the latency, which counts less than the rate of calls.
constexpr double kLatencyWeight = 0.1;

struct Gap {
  size_t node = 0;  // before which to cut
  double elements = kNoCut;
};

struct Survey {
  std::vector<Mark> marks;
  std::vector<Gap> gaps;

  bool is_like(const Survey& other) const {
    return std::ranges::equal(marks, other.marks, {}, &Mark::kind, &Mark::kind);
  }
};

// Of equally narrow places in a gap it takes the last, which leaves a product the vector work that it can fuse.
Survey survey_of(const Graph& graph) {
  const std::vector<bool> remade = find_remade(graph);
  const std::vector<bool> needed = find_needed(graph, results_of(graph));
  const std::vector<double> crossing = crossing_elements(graph, remade);
  Survey survey{find_marks(graph, remade)};
  std::erase_if(survey.marks, [&](const Mark& mark) { return !needed[mark.reader]; });
  for (size_t mark = 0; mark + 1 < survey.marks.size(); ++mark) {
    Gap& gap = survey.gaps.emplace_back();
    for (size_t node = survey.marks[mark].reader + 1; node <= survey.marks[mark + 1].reader; ++node) {
      if (crossing[node] <= gap.elements) gap = {node, crossing[node]};
    }
  }
  return survey;
}

// For a call of each of some like entries.
struct Costs {
  std::vector<double> mark_ns;  // of the nodes from each mark to the next
  std::vector<double> gap_elements;

  void add(const Graph& graph, const Survey& survey, const Target& target, const Mesh& mesh) {
    mark_ns.resize(survey.marks.size());
    gap_elements.resize(survey.gaps.size());
    size_t mark = 0;
    for (size_t node = 0; node < graph.nodes.size(); ++node) {
      while (mark + 1 < survey.marks.size() && survey.marks[mark + 1].reader <= node) ++mark;
      mark_ns[mark] += rough_ns(work_of(graph, graph.nodes[node]), target) / mesh.tensor;
    }
    for (double& time_ns : mark_ns) time_ns += startup_ns(target, CommandKind::Engines);
    for (size_t gap = 0; gap < survey.gaps.size(); ++gap) gap_elements[gap] += survey.gaps[gap].elements;
  }
};

// In a long model, only the narrowest of each few gaps.
std::vector<size_t> candidates_of(const std::vector<double>& elements) {
  std::vector<size_t> open;
  for (size_t gap = 0; gap < elements.size(); ++gap) {
    if (elements[gap] < kNoCut) open.push_back(gap);
  }
  const size_t few = open.size() / kMostCandidates + 1;
  std::vector<size_t> candidates;
  for (size_t at = 0; at < open.size(); ++at) {
    if (at % few == 0) candidates.push_back(open[at]);
    if (elements[open[at]] < elements[candidates.back()]) candidates.back() = open[at];
  }
  return candidates;
}

// The gaps that give the least sum of squares of the stages' times.
std::vector<size_t> balanced_gaps(const Costs& costs, const Target& target, const Mesh& mesh) {
  std::vector<size_t> ends = candidates_of(costs.gap_elements);
  ends.push_back(costs.mark_ns.size() - 1);
  std::vector<double> until_ns(costs.mark_ns.size());
  std::partial_sum(costs.mark_ns.begin(), costs.mark_ns.end(), until_ns.begin());
  const auto price = [&](double begin_ns, size_t end) {
    const double elements = end + 1 < ends.size() ? costs.gap_elements[ends[end]] : 0;
    const double bytes = elements * real(size_bytes(target.float16)) / mesh.tensor;
    const double send_ns = link_ns(target, LinkKind::Device, bytes);
    const double time_ns = std::max(until_ns[ends[end]] - begin_ns, send_ns);
    return time_ns * time_ns + kLatencyWeight * send_ns * until_ns.back() / mesh.pipeline;
  };
  struct Best {
    double price = std::numeric_limits<double>::infinity();
    size_t earlier_end = 0;
  };
  std::vector<std::vector<Best>> best(mesh.pipeline, std::vector<Best>(ends.size()));
  for (size_t end = 0; end < ends.size(); ++end) {
    best[0][end].price = price(0, end);
    for (size_t stage = 1; stage < best.size(); ++stage) {
      for (size_t earlier = 0; earlier < end; ++earlier) {
        const double total = best[stage - 1][earlier].price + price(until_ns[ends[earlier]], end);
        if (total < best[stage][end].price) best[stage][end] = {total, earlier};
      }
    }
  }
  if (ends.size() < best.size()) {
    fail(ErrorKind::Input, "the entries have no {} stages in common. Use fewer, or compile them apart", mesh.pipeline);
  }
  std::vector<size_t> gaps;
  for (size_t stage = best.size() - 1, end = ends.size() - 1; stage > 0; --stage) {
    end = best[stage][end].earlier_end;
    gaps.insert(gaps.begin(), ends[end]);
  }
  return gaps;
}

// A stage is cut further into sections, in step with one of its ends, so that plans repeat from stage to stage.
Cuts cuts_at(const std::vector<size_t>& stage_gaps, const Survey& survey, size_t section_marks) {
  Cuts cuts;
  const auto add_section = [&](size_t gap) {
    if (survey.gaps[gap].elements < kNoCut) cuts.nodes.push_back(survey.gaps[gap].node);
  };
  const size_t least = section_marks / 4 + 1;
  for (size_t gap = stage_gaps.front(); section_marks > 0 && gap >= section_marks + least;)
    add_section(gap -= section_marks);
  for (size_t at = 0; at < stage_gaps.size(); ++at) {
    cuts.stage_starts.push_back(cuts.nodes.emplace_back(survey.gaps[stage_gaps[at]].node));
    const size_t end = at + 1 < stage_gaps.size() ? stage_gaps[at + 1] : survey.gaps.size();
    for (size_t gap = stage_gaps[at]; section_marks > 0 && gap + section_marks + least <= end;)
      add_section(gap += section_marks);
  }
  std::ranges::sort(cuts.nodes);
  return cuts;
}

void check_states_stay(const Module& module, const std::vector<Cuts>& cuts) {
  std::map<std::string, int64_t> stages;
  for (size_t entry = 0; entry < cuts.size(); ++entry) {
    const Graph& graph = module.entries[entry].graph;
    const std::vector<size_t>& starts = cuts[entry].stage_starts;
    const auto note_use = [&](ValueId value, size_t reader) {
      const auto* state = as<primitive::State>(graph[behind_views(graph, value)]);
      const int64_t stage = std::ranges::upper_bound(starts, reader) - starts.begin();
      if (state == nullptr || stages.try_emplace(state->name, stage).first->second == stage) return;
      fail(ErrorKind::Input, "the state '{}' would lie in two stages of the pipeline. Use parallel tensor in its place",
           printable(state->name));
    };
    for (size_t at = 0; at < graph.nodes.size(); ++at) {
      if (is_view(graph.nodes[at])) continue;
      for (const ValueId input : graph.nodes[at].inputs) note_use(input, at);
    }
    for (const Graph::Port& port : graph.outputs) note_use(port.value, graph.nodes.size());
  }
}

}  // namespace

int64_t most_stages(const Module& module) {
  int64_t most = std::numeric_limits<int32_t>::max();
  for (const Module::Entry& entry : module.entries) {
    const auto is_open = [](const Gap& gap) { return gap.elements < kNoCut; };
    most = std::min<int64_t>(most, std::ranges::count_if(survey_of(entry.graph).gaps, is_open) + 1);
  }
  return most;
}

std::vector<Cuts> cut_into_stages(const Module& module, const Target& target, const Mesh& mesh) {
  if (mesh.pipeline == 1) return std::vector<Cuts>(module.entries.size());
  std::vector<Survey> surveys;
  std::vector<size_t> first_like;
  std::map<size_t, Costs> costs;
  for (const Module::Entry& entry : module.entries) {
    const Survey& survey = surveys.emplace_back(survey_of(entry.graph));
    const auto like = std::ranges::find_if(surveys, [&](const Survey& other) { return survey.is_like(other); });
    costs[first_like.emplace_back(like - surveys.begin())].add(entry.graph, survey, target, mesh);
  }
  std::map<size_t, std::vector<size_t>> gaps;
  for (const auto& [first, own] : costs) gaps[first] = balanced_gaps(own, target, mesh);
  std::vector<Cuts> cuts;
  for (size_t entry = 0; entry < surveys.size(); ++entry) {
    const Survey& survey = surveys[entry];
    cuts.push_back(cuts_at(gaps[first_like[entry]], survey, marks_per_section(survey.marks, target, mesh.tensor)));
  }
  check_states_stay(module, cuts);
  return cuts;
}

}  // namespace tilecast
