// Entries and buckets are imported and folded one by one, so each has its own copy of the weights. Making equal ones
// the same source lets the later stages store them once.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

class ConstantPool {
 public:
  // Replaces the graph's constants with equal ones of earlier graphs. Two of one graph never become one, since reading
  // the same weights twice may take less time. Graphs with one `role` differ only in their shapes.
  Graph share(Graph graph, const std::string& role);

 private:
  using Source = std::shared_ptr<const Constant::Source>;
  // The format, whether it is kept, the elements, and the first bytes; or, for a source without data, its role.
  using Key = std::tuple<Format, bool, int64_t, bool, std::string>;

  static Key key_of(const Constant::Source& source, const std::string& role);

  std::map<Key, std::vector<Source>> sources_;
  std::set<Source> pooled_;
};

}  // namespace tilecast
