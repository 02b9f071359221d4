// The user's errors and ours are different types. A message says what is wrong, where, and what to do.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace tilecast {

enum class ErrorKind {
  Model,        // the model is malformed
  Unsupported,  // the model is valid, but Tilecast cannot compile it
  Target,       // a bad target file, name or override
  Input,        // a bad argument or input array
  File,         // a file is missing, damaged or cannot be written
  Capacity,     // the model does not fit the target
  Hazard,       // an executable has a race, an unwritten read or a deadlock
  Run,          // the simulated chip trapped
};

// Something that the user can put right.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// A fault in Tilecast itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(kind, fmt::format(message, std::forward<Args>(args)...));
}

// Checks one of our own invariants. It throws, because an abort would kill the user's Python process.
template <typename... Args>
void ensure(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) [[unlikely]] {
    throw InternalError(fmt::format(message, std::forward<Args>(args)...));
  }
}

}  // namespace tilecast
