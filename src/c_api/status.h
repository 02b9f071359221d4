// Turns exceptions into statuses and the thread's last error, since none may reach a C caller.
#pragma once

#include <exception>
#include <string_view>

#include "c_api/tilecast.h"
#include "support/error.h"

namespace tilecast::c_api {

// For the exception that is being handled.
tilecast_status report_exception() noexcept;

template <typename Action>
tilecast_status guarded(const Action& action) noexcept {
  try {
    action();
    return TILECAST_OK;
  } catch (const std::exception&) {
    return report_exception();
  }
}

// `name` is the argument's, as in tilecast.h.
template <typename T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::Input, "the argument `{}` is NULL", name);
  return pointer;
}

// For a function that hands out a pointer, which is left NULL if `make` fails.
template <typename T, typename Make>
tilecast_status give(T** result, std::string_view name, const Make& make) noexcept {
  return guarded([&] {
    *required(result, name) = nullptr;
    *result = make();
  });
}

}  // namespace tilecast::c_api
