#include "Runtime/Guard.h"

#include <csetjmp>
#include <csignal>
#include <mutex>
#include <utility>

namespace mlir::tle {
namespace {

thread_local sigjmp_buf *escape = nullptr;
struct sigaction previous[NSIG];

void onFault(int number, siginfo_t *info, void *) {
  abandonGuardedWork();
  // A faulting instruction runs again and so meets the old handler; a signal that was sent must be sent again.
  sigaction(number, &previous[number], nullptr);
  if (info->si_code <= 0)
    raise(number);
}

void installHandlers() {
  struct sigaction action = {};
  action.sa_sigaction = onFault;
  // With the signal left unblocked, a guard need not save the signal mask, which would take a system call.
  action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL})
    sigaction(number, &action, &previous[number]);
}

} // namespace

bool runGuarded(llvm::function_ref<void()> work) {
  static std::once_flag installed;
  std::call_once(installed, installHandlers);

  sigjmp_buf here;
  sigjmp_buf *outer = std::exchange(escape, &here);
  if (sigsetjmp(here, /*savemask=*/0)) {
    escape = outer;
    return false;
  }
  work();
  escape = outer;
  return true;
}

void abandonGuardedWork() {
  if (escape)
    siglongjmp(*escape, 1);
}

} // namespace mlir::tle
