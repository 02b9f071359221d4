// Runs a stage, verifies and dumps its result, and names the stage if it fails.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include "support/error.h"
#include "support/file.h"

namespace tilecast {

class StageRunner {
 public:
  StageRunner() = default;
  StageRunner(std::optional<std::filesystem::path> dump, std::function<void()> poll)
      : dump_(std::move(dump)), poll_(std::move(poll)) {
    std::error_code error;
    if (dump_) std::filesystem::create_directories(*dump_, error);
    if (error) fail(ErrorKind::File, "cannot make the dump folder '{}': {}", dump_->string(), error.message());
  }

  // For one of several graphs, or for the passes of a stage, whose dumps go in a folder of this name.
  StageRunner within(const std::string& name) const { return dump_ ? StageRunner(*dump_ / name, poll_) : *this; }
  StageRunner without_dump() const { return {std::nullopt, poll_}; }

  template <typename Stage>
  auto operator()(std::string_view name, const Stage& stage) const {
    if (poll_) poll_();
    try {
      const auto start = std::chrono::steady_clock::now();
      auto result = stage();
      const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
      if (dump_) {
        write_file(*dump_ / fmt::format("{}.txt", name),
                   fmt::format("# {:.1f} ms\n{}", taken.count(), to_text(result)));
      }
      if constexpr (requires { verify(result); }) verify(result);
      return result;
    } catch (const std::logic_error& error) {
      throw InternalError(fmt::format("in compiler stage {}: {}", name, error.what()));
    }
  }

 private:
  std::optional<std::filesystem::path> dump_;
  std::function<void()> poll_;
};

}  // namespace tilecast
