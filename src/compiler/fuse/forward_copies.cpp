#include "compiler/fuse/forward_copies.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/ir/box_copy.h"

namespace tilecast {
namespace {

// Each copy takes instructions, so their number must not multiply.
constexpr size_t kMostPairs = 64;

// What each reader becomes. Empty unless all can do without the tensor, in no more copies than there are now.
std::vector<std::vector<Op>> bypass(const OpGraph& graph, const std::vector<const Op*>& writers,
                                    const std::vector<const Op*>& readers) {
  std::vector<std::vector<Op>> copies;
  size_t count = 0;
  for (const Op* reader : readers) {
    const std::optional<Box> read = copied_box(graph, *reader, 0);
    if (!read) return {};
    copies.emplace_back();
    for (const Op* writer : writers) {
      const std::optional<Box> written = copied_box(graph, *writer, 1);
      if (!written) return {};
      if (!overlap(*read, *written)) continue;
      const Box common = intersection(*read, *written);
      Op& copy = copies.back().emplace_back(restricted(*reader, relative_to(common, read->begin)));
      copy.inputs = writer->inputs;
      copy.kernel()->inputs = {restricted(writer->kernel()->inputs[0], relative_to(common, written->begin))};
      ++count;
    }
  }
  if (count > writers.size() + readers.size()) return {};
  return copies;
}

}  // namespace

OpGraph forward_copies(OpGraph graph) {
  std::vector<OpNumbers> writers(graph.tensors.size());
  std::vector<OpNumbers> readers(graph.tensors.size());
  std::vector<std::vector<Op>> parts;  // what each op has become
  for (Op& op : std::exchange(graph.ops, {})) {
    for (const TensorId input : op.inputs) readers[index_of(input)].push_back(parts.size());
    for (const TensorId output : op.outputs) writers[index_of(output)].push_back(parts.size());
    parts.emplace_back().push_back(std::move(op));
  }
  for (const OpGraph::Port& output : graph.outputs) readers[index_of(output.tensor)].clear();
  const auto parts_of = [&](const OpNumbers& ops) {
    std::vector<const Op*> found;
    for (const size_t op : ops) {
      for (const Op& part : parts[op]) found.push_back(&part);
    }
    return found;
  };
  // Tensors are numbered in a valid order, so a tensor's readers are still whole when its turn comes.
  for (size_t tensor = 0; tensor < graph.tensors.size(); ++tensor) {
    if (writers[tensor].size() < 2) continue;
    const std::vector<const Op*> sources = parts_of(writers[tensor]);
    if (sources.size() * readers[tensor].size() > kMostPairs) continue;
    std::vector<std::vector<Op>> copies = bypass(graph, sources, parts_of(readers[tensor]));
    for (size_t at = 0; at < copies.size(); ++at) parts[readers[tensor][at]] = std::move(copies[at]);
  }
  graph.ops.reserve(parts.size());
  for (std::vector<Op>& ops : parts) std::ranges::move(ops, std::back_inserter(graph.ops));
  return graph;
}

}  // namespace tilecast
