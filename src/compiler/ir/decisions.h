// What the searches decided, as a value that can be saved, edited and replayed. docs/decisions.md has its JSON.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"
#include "support/shape.h"

namespace tilecast {

enum class Search : uint8_t { Sharding, Group, Pieces, Tiling };
// "sharding" and so on.
std::string_view name_of(Search search);

// A search's answer for a kernel with the extents `of`. Shards, passes and pieces give an op many such kernels. Those
// with equal extents take the answers in turn, each `times` times, and the last takes all the rest.
struct Answer {
  using Fields = std::map<std::string, Shape>;

  Shape of;
  Fields fields;
  int64_t times = 1;
};

struct GraphDecisions {
  int64_t sram_retries = 0;
  std::map<std::string, std::map<Search, std::vector<Answer>>> ops;  // by layer
};
using Decisions = std::map<std::string, GraphDecisions>;  // by entry, or by entry and block

// Lets given answers replace those of one graph's searches, and records the answers taken.
class Chooser {
 public:
  Chooser() = default;
  explicit Chooser(GraphDecisions given) : given_(std::move(given)) {}

  // Forgets a search's answers so far, as its stage starts.
  void restart(Search search);
  // The fields found, with those given in their place.
  Answer::Fields choose(Search search, const std::string& op, const Shape& of, const Answer::Fields& found);

  // The extents of a part of a kernel: from 1 to `whole`, and at least `least`.
  static void check_part(const std::string& op, std::string_view field, const Shape& part, const Shape& least,
                         const Shape& whole);
  // Refuses answers that nothing took, unless an edit may have changed the kernels that they were for.
  void check_all_taken() const;

  const GraphDecisions& given() const { return given_; }
  GraphDecisions& taken() { return taken_; }
  // The ops for which an answer differed from the search's.
  const std::set<std::string>& edited() const { return edited_; }

 private:
  struct Turn {
    int64_t count = 0;  // of the kernels so far
    size_t answer = 0;  // the last that was taken
  };

  const Answer* given_for(Search search, const std::string& op, const Shape& of, int64_t turn) const;

  GraphDecisions given_;
  GraphDecisions taken_;
  std::map<Search, std::map<std::string, std::map<Shape, Turn>>> turns_;
  std::set<std::string> edited_;
};

[[noreturn]] void refuse_decision(ErrorKind kind, const std::string& op, const std::string& reason);

}  // namespace tilecast
