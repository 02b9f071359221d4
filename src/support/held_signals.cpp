#include "support/held_signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include "support/per_process.h"

namespace tilecast {
namespace {

constexpr std::array kEndingSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

struct Holders {
  std::mutex mutex;
  int count = 0;
};

std::atomic<pid_t> holding_process;  // a child that is forked meanwhile inherits the handler
std::atomic<int> arrived;

void end_process(int signal) {
  std::signal(signal, SIG_DFL);
  ::kill(::getpid(), signal);
}

void hold(int signal) {
  arrived = signal;
  if (holding_process != ::getpid()) end_process(signal);
}

void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : kEndingSignals) {
    struct sigaction action {};
    if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == from) std::signal(signal, to);
  }
}

}  // namespace

HeldSignals::HeldSignals() {
  auto& holders = process_wide<Holders>();
  const std::scoped_lock lock(holders.mutex);
  if (holders.count++ > 0) return;
  holding_process = ::getpid();
  replace_handlers(SIG_DFL, hold);
}

HeldSignals::~HeldSignals() {
  auto& holders = process_wide<Holders>();
  const std::scoped_lock lock(holders.mutex);
  if (--holders.count > 0) return;
  replace_handlers(hold, SIG_DFL);
  holding_process = 0;
  if (const int signal = arrived.exchange(0)) end_process(signal);
}

bool HeldSignals::any_arrived() { return arrived != 0; }

}  // namespace tilecast
