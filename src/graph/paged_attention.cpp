#include "graph/paged_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/elements.h"
#include "support/error.h"

namespace tilecast {
namespace {

using enum primitive::PagedAttention::Operand;

// One key that a query sees.
struct Seen {
  const double* key = nullptr;
  const double* value = nullptr;
  double bias = 0;
  double key_factor = 1;
  double value_factor = 1;
};

class PagedEvaluator {
 public:
  PagedEvaluator(const primitive::PagedAttention& attention, std::span<const Constant> operands)
      : attention_(attention),
        shape_(operands[Queries].view.shape),
        value_width_(operands[Values].view.shape.back()),
        pool_rows_(operands[KeyPool].view.shape[0]),
        blocks_(operands[Tables].view.shape[1]) {
    for (const Constant& operand : operands) all_.push_back(read_floats(operand));
  }

  std::vector<double> run() const {
    std::vector<double> result;
    const double* query = all_[Queries].data();
    for (int64_t token = 0; token < shape_[0] * shape_[1]; ++token) {
      for (int64_t head = 0; head < shape_[2]; ++head) {
        const std::vector<Seen> keys = seen_by(token, head);
        for (int64_t member = 0; member < shape_[3]; ++member, query += shape_[4]) attend(query, keys, result);
      }
    }
    return result;
  }

 private:
  std::vector<Seen> seen_by(int64_t token, int64_t head) const {
    const int64_t queries = shape_[1];
    const int64_t sequence = token / queries;
    const int64_t block_rows = attention_.block_rows;
    const int64_t capacity = blocks_ * block_rows;
    const auto at = [&](size_t keys, size_t values, int64_t row, double bias) {
      const int64_t place = row * shape_[2] + head;
      return Seen{&all_[keys][place * shape_[4]], &all_[values][place * value_width_], bias};
    };
    std::vector<Seen> seen;
    for (int64_t key = 0; key < std::min(static_cast<int64_t>(all_[Lengths][sequence]), capacity); ++key) {
      const auto block = static_cast<int64_t>(all_[Tables][sequence * blocks_ + key / block_rows]);
      if (block < 0 || block >= pool_rows_ / block_rows) fail(ErrorKind::Run, "the pool has no block {}", block);
      const int64_t row = block * block_rows + key % block_rows;
      seen.push_back(at(KeyPool, ValuePool, row,
                        attention_.has_pool_bias(all_.size()) ? all_[Optional][token * capacity + key] : 0));
      if (!attention_.has_factors(all_.size())) continue;
      seen.back().key_factor = all_[all_.size() - 2][row * shape_[2] + head];
      seen.back().value_factor = all_.back()[row * shape_[2] + head];
    }
    for (int64_t key = 0; key < queries; ++key) {
      seen.push_back(at(Keys, Values, sequence * queries + key, all_[Bias][token * queries + key]));
    }
    return seen;
  }

  void attend(const double* query, const std::vector<Seen>& keys, std::vector<double>& result) const {
    std::vector<double> scores;
    double largest = std::numeric_limits<float>::lowest();
    for (const Seen& seen : keys) {
      const double score =
          std::inner_product(query, query + shape_[4], seen.key, 0.0) * seen.key_factor * attention_.scale;
      const double cap = attention_.soft_cap;
      scores.push_back((cap > 0 ? cap * std::tanh(score / cap) : score) + seen.bias);
      largest = std::max(largest, scores.back());
    }
    std::vector<double> mixed(value_width_);
    double sum = 0;
    for (size_t at = 0; at < keys.size(); ++at) {
      const double weight = std::exp(scores[at] - largest);
      sum += weight;
      for (int64_t i = 0; i < value_width_; ++i) mixed[i] += weight * keys[at].value_factor * keys[at].value[i];
    }
    result.insert(result.end(), mixed.begin(), mixed.end());
    result.insert(result.end(), {largest, sum});
  }

  const primitive::PagedAttention& attention_;
  const Shape& shape_;  // of the queries
  int64_t value_width_;
  int64_t pool_rows_;
  int64_t blocks_;
  std::vector<std::vector<double>> all_;
};

}  // namespace

std::vector<double> attend_by_pages(const primitive::PagedAttention& attention, std::span<const Constant> operands) {
  return PagedEvaluator(attention, operands).run();
}

}  // namespace tilecast
