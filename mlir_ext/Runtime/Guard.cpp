#include "Runtime/Guard.h"

#include <algorithm>
#include <array>
#include <csetjmp>
#include <csignal>
#include <mutex>
#include <optional>
#include <pthread.h>
#include <utility>

namespace mlir::tle {
namespace {

/// Holds each thread's innermost `sigjmp_buf`. A thread_local may allocate when first read, which a handler must not.
const pthread_key_t escape = [] {
  pthread_key_t key;
  pthread_key_create(&key, nullptr);
  return key;
}();

/// A handler that we displace may itself pass faults on to the one of ours that it displaced. So that this makes a
/// chain and not a cycle, we have a separate handler for each foreign one.
constexpr size_t kMaxForeignHandlers = 16;
struct Displaced {
  struct sigaction actions[kMaxForeignHandlers];
  size_t count;
} displaced[NSIG];

void forward(const struct sigaction &action, int number, siginfo_t *info, void *context) {
  bool wasSent = info->si_code <= 0;
  if (action.sa_handler == SIG_IGN && wasSent)
    return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || action.sa_flags & SA_RESETHAND) {
    // A faulting instruction runs again and so meets the old action; a signal that was sent must be sent again.
    sigaction(number, &action, nullptr);
    if (wasSent)
      raise(number);
    return;
  }
  sigset_t blocked = action.sa_mask;
  if (!(action.sa_flags & SA_NODEFER))
    sigaddset(&blocked, number);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  action.sa_flags &SA_SIGINFO ? action.sa_sigaction(number, info, context) : action.sa_handler(number);
}

template <size_t slot>
void onFault(int number, siginfo_t *info, void *context) {
  if (info->si_code > 0)
    abandonGuardedWork();
  forward(displaced[number].actions[slot], number, info, context);
}

template <size_t... slots>
constexpr auto handlersFor(std::index_sequence<slots...>) {
  return std::array{&onFault<slots>...};
}
constexpr auto handlers = handlersFor(std::make_index_sequence<kMaxForeignHandlers>());

/// The present action for a signal, unless it is ours.
std::optional<struct sigaction> foreignAction(int number) {
  struct sigaction action;
  sigaction(number, nullptr, &action);
  if (std::find(handlers.begin(), handlers.end(), action.sa_sigaction) != handlers.end())
    return std::nullopt;
  return action;
}

void displace(int number, const struct sigaction &foreign) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  auto &[actions, count] = displaced[number];
  size_t slot = 0;
  while (slot < count && slot + 1 < kMaxForeignHandlers && actions[slot].sa_handler != foreign.sa_handler)
    ++slot;
  actions[slot] = foreign;
  count = std::max(count, slot + 1);

  struct sigaction ours = {};
  ours.sa_sigaction = handlers[slot];
  // With the signal left unblocked, a guard need not save the signal mask, which would take a system call.
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  sigaction(number, &ours, nullptr);
}

void runWithEscape(sigjmp_buf *target, llvm::function_ref<void()> work) {
  void *outer = pthread_getspecific(escape);
  pthread_setspecific(escape, target);
  work();
  pthread_setspecific(escape, outer);
}

} // namespace

void catchFaults(std::initializer_list<int> signals) {
  for (int number : signals)
    if (std::optional<struct sigaction> foreign = foreignAction(number))
      displace(number, *foreign);
}

bool runGuarded(llvm::function_ref<void()> work) {
  sigjmp_buf here;
  void *outer = pthread_getspecific(escape);
  if (sigsetjmp(here, /*savemask=*/0)) {
    pthread_setspecific(escape, outer);
    return false;
  }
  runWithEscape(&here, work);
  return true;
}

void runUnguarded(llvm::function_ref<void()> work) { runWithEscape(nullptr, work); }

void abandonGuardedWork() {
  if (void *target = pthread_getspecific(escape))
    siglongjmp(*static_cast<sigjmp_buf *>(target), 1);
}

} // namespace mlir::tle
