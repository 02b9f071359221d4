#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <vector>

#include "c_api/tilecast.h"

namespace {

using testing::HasSubstr;

class CGeneration : public testing::Test {
 protected:
  void SetUp() override { open(TILECAST_FIXTURES "/executables-format-1/llama.tcast"); }
  void TearDown() override { tilecast_runtime_free(runtime); }

  void open(const char* path) {
    tilecast_executable* executable = nullptr;
    tilecast_runtime_free(runtime);
    ASSERT_EQ(tilecast_load(path, &executable), TILECAST_OK) << tilecast_last_error();
    ASSERT_EQ(tilecast_runtime_create(executable, 1, &runtime), TILECAST_OK);
    tilecast_executable_free(executable);
  }

  std::string error() {
    EXPECT_EQ(tilecast_generate(runtime, &sequence, 1, &options), TILECAST_INPUT_ERROR);
    return tilecast_last_error();
  }

  std::vector<int32_t> generate() {
    EXPECT_EQ(tilecast_generate(runtime, &sequence, 1, &options), TILECAST_OK) << tilecast_last_error();
    return {made.begin(), made.begin() + static_cast<std::ptrdiff_t>(sequence.new_count)};
  }

  tilecast_runtime* runtime = nullptr;
  std::array<int32_t, 2> prompt = {1, 2};
  std::array<int32_t, 4> made{};
  tilecast_sequence sequence{prompt.data(), prompt.size(), made.data(), made.size()};
  tilecast_generate_options options{.struct_size = sizeof options, .ignore_eos = 1};
};

TEST_F(CGeneration, ASeedRepeatsASample) {
  const std::vector<int32_t> greedy = generate();
  options.temperature = 5;
  const std::vector<int32_t> sample = generate();
  EXPECT_NE(sample, greedy);
  EXPECT_EQ(generate(), sample);
  options.seed = 1;
  EXPECT_NE(generate(), sample);
  options.top_k = 1;
  EXPECT_EQ(generate(), greedy);
}

TEST_F(CGeneration, ACallbackSeesTheLogitsAndMayEndItsSequenceButNotGenerate) {
  options.user = runtime;
  options.on_token = [](void* user, const tilecast_token* token) {
    EXPECT_EQ(std::max_element(token->logits, token->logits + token->vocabulary) - token->logits, token->id);
    EXPECT_EQ(tilecast_generate(static_cast<tilecast_runtime*>(user), nullptr, 0, nullptr), TILECAST_INPUT_ERROR);
    return 1;
  };
  EXPECT_EQ(generate().size(), 1);
  EXPECT_EQ(generate().size(), 1);
}

TEST_F(CGeneration, BadArgumentsAreNamed) {
  prompt[1] = 1 << 20;
  EXPECT_THAT(error(), HasSubstr("token id"));
  options.top_p = 2;
  EXPECT_THAT(error(), HasSubstr("top_p"));
  sequence.new_tokens = nullptr;
  EXPECT_THAT(error(), HasSubstr("sequences[0].new_tokens"));
  sequence.max_new_tokens = SIZE_MAX;
  EXPECT_THAT(error(), HasSubstr("max_len=32"));
  open(TILECAST_FIXTURES "/executables-format-1/products-int8.tcast");
  EXPECT_THAT(error(), HasSubstr("not a language model"));
  options.struct_size = 0;
  EXPECT_THAT(error(), HasSubstr("struct_size"));
}

}  // namespace
