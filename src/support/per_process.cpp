#include "support/per_process.h"

#include <pthread.h>

namespace tilecast {
namespace {

std::atomic<uint64_t> forks;
[[maybe_unused]] const int kRegistered = ::pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

uint64_t fork_count() { return forks; }

}  // namespace tilecast
