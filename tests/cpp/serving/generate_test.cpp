#include "serving/generate.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "error_text.h"

namespace tilecast::serving {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr float kBanned = -std::numeric_limits<float>::infinity();
constexpr std::string_view kSizes = R"("batch": 2, "max_len": 8, "chunk": 3, "ring_rows": 2, "vocabulary": 10)";

LanguageModel paged_model() {
  return parse_language_model(fmt::format(R"({{"llm": {{"ports": 2, "sizes": {{{}, "block_size": 4}}}}}})", kSizes));
}

TEST(Ports, OfVersion2FollowTheTable) {
  const LanguageModel model = paged_model();
  const Step prefill{model.capacity.prefill, {{.place = 1, .cached = 3, .tokens = 3, .table = {3, 0}}}};
  const Call chunk{model, prefill};
  EXPECT_THAT(chunk.input("slots"), ElementsAre(15, 0, 1));
  EXPECT_THAT(chunk.input("ring_slots"), ElementsAre(2, 32, 33));
  EXPECT_THAT(chunk.input("ring_lengths"), ElementsAre(2));

  const Step decode{model.capacity.decodes.back(), {{.place = 1, .cached = 2, .tokens = 1, .table = {3}}}};
  const Call token{model, decode};
  EXPECT_THAT(token.input("places"), ElementsAre(1, 2));
  EXPECT_THAT(token.input("tables"), ElementsAre(3, 0, 0, 0));
  EXPECT_THAT(token.input("slots"), ElementsAre(14, 16));
  EXPECT_THAT(token.input("positions"), ElementsAre(2, 0));
}

TEST(Ports, OfVersion1GiveEachPlaceARow) {
  const LanguageModel model = parse_language_model(fmt::format(R"({{"llm": {{"sizes": {{{}}}}}}})", kSizes));
  const Step step{model.capacity.prefill, {{.place = 1, .cached = 3, .tokens = 2}}};
  const std::vector<Token> tokens = {7, 9};
  const Call call{model, step, {tokens}};
  EXPECT_THAT(call.input("tokens"), ElementsAre(0, 0, 0, 7, 9, 0));
  EXPECT_THAT(call.input("positions"), ElementsAre(8, 8, 8, 3, 4, 8));
  EXPECT_THAT(call.input("ring_slots"), ElementsAre(2, 2, 2, 1, 0, 2));
  EXPECT_THAT(call.input("last_rows"), ElementsAre(0, 4));
  EXPECT_THAT(call.input("lengths"), ElementsAre(0, 3));
}

TEST(LanguageModel, RefusesOtherNewerAndDamagedMetadata) {
  const auto error = [](ErrorKind kind, const char* text) {
    return error_text(kind, [&] { parse_language_model(text); });
  };
  EXPECT_THAT(error(ErrorKind::Input, ""), HasSubstr("not a language model"));
  EXPECT_THAT(error(ErrorKind::File, R"({"llm": {"ports": 3}})"), HasSubstr("newer Tilecast"));
  EXPECT_THAT(error(ErrorKind::File, R"({"llm": {"sizes": {"batch": 0}}})"), HasSubstr("batch is not"));
}

TEST(Sampler, FollowsTheProbabilities) {
  const std::vector<float> scores = {std::log(2.F), std::log(4.F), kBanned, 0, std::log(3.F)};
  const std::vector<std::pair<Sampling, std::vector<double>>> cases = {
      {{0, 0, 1}, {0, 1, 0, 0, 0}}, {{1, 0, 1}, {2, 4, 0, 1, 3}},     {{0.5, 0, 1}, {4, 16, 0, 1, 9}},
      {{1, 3, 1}, {2, 4, 0, 0, 3}}, {{1, 0, 0.6}, {0, 4, 0, 0, 3}},   {{1, 2, 0.5}, {0, 1, 0, 0, 0}},
      {{1, 0, 0}, {0, 1, 0, 0, 0}}, {{1e-320, 9, 1}, {0, 1, 0, 0, 0}}};
  for (const auto& [sampling, weights] : cases) {
    Sampler sampler(sampling, {}, 0);
    std::vector<double> shares(scores.size());
    for (int draw = 0; draw < 4000; ++draw) shares.at(sampler.choose(scores)) += 1.0 / 4000;
    for (size_t token = 0; token < shares.size(); ++token) {
      EXPECT_NEAR(shares[token], weights[token] / std::accumulate(weights.begin(), weights.end(), 0.0), 0.025);
      EXPECT_EQ(shares[token] > 0, weights[token] > 0);
    }
  }
}

TEST(TokenRules, PenaliseAndBan) {
  const auto scores_under = [](const TokenRules& rules) {
    std::vector<float> scores = {4, -4, 4, 4};
    apply_rules(rules, std::vector<Token>{3}, std::vector<Token>{0, 1, 0}, 1, scores);
    return scores;
  };
  EXPECT_THAT(scores_under({.repetition_penalty = 2}), ElementsAre(2, -8, 4, 4));
  EXPECT_THAT(scores_under({.no_repeat_ngram_size = 2}), ElementsAre(4, kBanned, 4, 4));
  EXPECT_THAT(scores_under({.min_new_tokens = 2, .begin_suppress_tokens = {0}}), ElementsAre(4, -4, 4, kBanned));
  EXPECT_THAT(scores_under({.suppress_tokens = {-1, 9}, .bad_words_ids = {{3}, {1, 0, 2}, {1, 1}, {}}}),
              ElementsAre(4, -4, kBanned, 4));
}

// The likeliest token is the sequence's last, plus one.
std::vector<float> count_up(const Call& call) {
  const std::vector<int32_t> tokens = call.input("tokens");
  std::vector<float> logits;
  for (const int32_t last : call.input("last_rows")) {
    for (Token token = 0; token < 10; ++token) logits.push_back(token == (tokens[last] + 1) % 10 ? 1 : 0);
  }
  return logits;
}

TEST(Generate, EndsASequenceAtItsEndTokenItsLimitOrOnRequest) {
  LanguageModel model = paged_model();
  model.end_tokens = {6};
  const std::vector<Prompt> prompts = {{{0, 0, 0, 4}, 4}, {{0}, 3}, {{7}, 7}, {{1}, 0}, {{0}, 2, {2}}};
  std::vector<std::string> made(prompts.size());
  generate(model, prompts, {}, count_up, [&](const NewToken& each) {
    made[each.prompt] += fmt::format("{}{}", each.token, each.is_last ? "." : "");
    return each.token != 9;
  });
  EXPECT_THAT(made, ElementsAre("56.", "123.", "89", "", "23."));
}

TEST(Generate, RefusesLogitsThatAreNotFinite) {
  const auto overflow = [](const Call& call) {
    std::vector<float> logits = count_up(call);
    logits[5] = NAN;
    return logits;
  };
  const std::vector<Prompt> prompts = {{{0}, 1}};
  EXPECT_THAT(error_text(ErrorKind::Run, [&] { generate(paged_model(), prompts, {}, overflow, {}); }),
              HasSubstr("not finite"));
}

}  // namespace
}  // namespace tilecast::serving
