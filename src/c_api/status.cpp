#include "c_api/status.h"

#include <new>
#include <string>

namespace tilecast::c_api {
namespace {

constexpr const char* kOutOfMemory = "this machine ran out of memory";

thread_local std::string last_message;
thread_local const char* last_error = "";

tilecast_status failed(tilecast_status status, const char* prefix, const char* message) noexcept {
  try {
    last_message = std::string(prefix) + message;
    last_error = last_message.c_str();
  } catch (const std::bad_alloc&) {
    last_error = kOutOfMemory;
  }
  return status;
}

tilecast_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::File:
      return TILECAST_FILE_ERROR;
    case ErrorKind::Run:
    case ErrorKind::Hazard:
      return TILECAST_RUN_ERROR;
    case ErrorKind::Capacity:
      return TILECAST_MEMORY_ERROR;
    default:
      return TILECAST_INPUT_ERROR;
  }
}

}  // namespace

tilecast_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return failed(status_of(error.kind()), "", error.what());
  } catch (const std::bad_alloc&) {
    return failed(TILECAST_MEMORY_ERROR, "", kOutOfMemory);
  } catch (const std::exception& error) {
    return failed(TILECAST_INTERNAL_ERROR, "a fault in Tilecast, which is worth reporting: ", error.what());
  }
}

}  // namespace tilecast::c_api

const char* tilecast_last_error() { return tilecast::c_api::last_error; }

const char* tilecast_version() { return TILECAST_VERSION; }
