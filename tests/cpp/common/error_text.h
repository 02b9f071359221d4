// Turns a user's error into text that a test can match.
#pragma once

#include <gmock/gmock.h>

#include "support/error.h"

namespace tilecast {

// Empty if the action succeeds.
template <typename Action>
std::string error_text(ErrorKind kind, Action action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  return {};
}

}  // namespace tilecast
