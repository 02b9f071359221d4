#include "compiler/optimise/share_constants.h"

#include <algorithm>
#include <cstring>
#include <functional>

namespace tilecast {
namespace {

constexpr size_t kKeyBytes = 256;

bool has_same_bytes(const Constant::Source& a, const Constant::Source& b) {
  const std::span<const std::byte> left = a.bytes.data;
  const std::span<const std::byte> right = b.bytes.data;
  return left.size() == right.size() &&
         (left.data() == right.data() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

void visit_sources(Graph& graph, const std::function<void(std::shared_ptr<const Constant::Source>&)>& visit) {
  for (Node& node : graph.nodes) {
    auto* literal = std::get_if<primitive::Literal>(&node.primitive);
    if (literal == nullptr) continue;
    visit(literal->constant.source);
    if (!literal->constant.scale) continue;
    Constant scale = *literal->constant.scale;
    visit(scale.source);
    literal->constant.scale = std::make_shared<const Constant>(std::move(scale));
  }
}

}  // namespace

// Weights that are only timed cannot be compared. Among an entry's buckets they are taken to come in the same order.
ConstantPool::Key ConstantPool::key_of(const Constant::Source& source, const std::string& role) {
  const std::span<const std::byte> head = source.bytes.data.first(std::min(source.bytes.data.size(), kKeyBytes));
  return {source.format, source.keeps_format, source.elements, source.has_data(),
          source.has_data() ? std::string(reinterpret_cast<const char*>(head.data()), head.size()) : role};
}

Graph ConstantPool::share(Graph graph, const std::string& role) {
  std::set<Source> own;
  visit_sources(graph, [&](const Source& source) { own.insert(source); });
  std::map<Key, std::vector<Source>> free;  // pooled sources that the graph does not yet use, last first
  std::map<Source, Source> chosen;
  visit_sources(graph, [&](Source& source) {
    if (pooled_.contains(source)) return;
    const auto [choice, is_new] = chosen.try_emplace(source, source);
    if (is_new) {
      const Key key = key_of(*source, role);
      std::vector<Source>& pooled = sources_[key];
      const auto [listed, is_first] = free.try_emplace(key);
      std::vector<Source>& candidates = listed->second;
      if (is_first) {
        std::copy_if(pooled.rbegin(), pooled.rend(), std::back_inserter(candidates),
                     [&](const Source& each) { return !own.contains(each); });
      }
      const auto equal = std::find_if(candidates.rbegin(), candidates.rend(),
                                      [&](const Source& each) { return has_same_bytes(*each, *source); });
      if (equal == candidates.rend()) {
        pooled.push_back(source);
        pooled_.insert(source);
      } else {
        choice->second = *equal;
        candidates.erase(std::next(equal).base());
      }
    }
    source = choice->second;
  });
  return graph;
}

}  // namespace tilecast
