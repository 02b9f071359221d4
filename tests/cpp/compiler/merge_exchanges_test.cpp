#include "compiler/tile/merge_exchanges.h"

#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

namespace tilecast {
namespace {

// Each op is a layer of its own, and exchanges go from chiplet 0 to chiplet 1.
class MergedExchanges : public testing::Test {
 protected:
  TensorId computed(int64_t elements, TensorList inputs = {}) {
    const TensorId result = pieces_.graph.add({Format::F32, {elements}, 0});
    update(result, std::move(inputs));
    return result;
  }

  void update(TensorId tensor, TensorList inputs = {}) { add({Kernel{}, std::move(inputs), {tensor}}); }

  TensorId sent(TensorId source, const std::string& collective = "") {
    const TensorId copy = pieces_.graph.add({Format::F32, pieces_.graph[source].shape, 1});
    send(source, copy, collective);
    return copy;
  }

  void send(TensorId source, TensorId copy, const std::string& collective = "") {
    add({Exchange{{{Box::whole(pieces_.graph[source].shape), {0}}}, collective}, {source}, {copy}});
  }

  // Of each transfer.
  std::vector<size_t> moves() {
    merge_exchanges(pieces_, load_target("rebel100"));
    std::vector<size_t> counts;
    for (const Op& op : pieces_.graph.ops) {
      if (op.kernel() == nullptr) counts.push_back(op.inputs.size());
    }
    return counts;
  }

 private:
  void add(Op op) {
    op.layer = static_cast<int32_t>(pieces_.pieces.size());
    pieces_.graph.ops.push_back(std::move(op));
    pieces_.pieces.emplace_back();
  }

  PieceGraph pieces_;
};

TEST_F(MergedExchanges, WhatWasReadyAlreadyGoesWithTheLastTransfer) {
  const TensorId table = computed(64);
  const TensorId later = computed(64, {sent(computed(64))});
  sent(table);
  sent(later);
  EXPECT_EQ(moves(), (std::vector<size_t>{2, 1}));
}

TEST_F(MergedExchanges, WhatOneOpNeedsOfAnotherDeviceComesAtOnce) {
  const TensorId queries = computed(64);
  const TensorId keys = computed(64);
  const TensorId landed = sent(queries, "exchange(attention)");
  computed(64, {landed});
  sent(keys, "exchange(attention)");
  sent(computed(64), "exchange(attention)");
  sent(queries, "exchange(another)");
  EXPECT_EQ(moves(), (std::vector<size_t>{2, 1, 1}));
}

TEST_F(MergedExchanges, NothingOvertakesAnUpdateOfItsSource) {
  const TensorId table = computed(64);
  sent(computed(64));
  update(table);
  sent(table);
  EXPECT_EQ(moves(), (std::vector<size_t>{1, 1}));
}

TEST_F(MergedExchanges, NothingOvertakesAReaderOfItsDestination) {
  const TensorId table = computed(64);
  const TensorId copy = sent(computed(64));
  sent(computed(64));
  computed(64, {copy});
  send(table, copy);
  EXPECT_EQ(moves(), (std::vector<size_t>{1, 1, 1}));
}

TEST_F(MergedExchanges, ALargeTensorDoesNotWaitInSharedMemory) {
  const TensorId table = computed(1 << 18);
  computed(64, {sent(computed(64))});
  sent(table);
  EXPECT_EQ(moves(), (std::vector<size_t>{1, 1}));
}

}  // namespace
}  // namespace tilecast
