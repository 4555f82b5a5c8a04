// Undoes what a compile changes outside NVRTC.
#pragma once

#include <array>
#include <clocale>
#include <csignal>

namespace fusewright {

class UndoSideEffects {
 public:
  UndoSideEffects() {
    for (Handler& saved : handlers_) ::sigaction(saved.signal, nullptr, &saved.action);
  }
  UndoSideEffects(const UndoSideEffects&) = delete;
  UndoSideEffects& operator=(const UndoSideEffects&) = delete;
  ~UndoSideEffects() {
    ::uselocale(locale_);
    for (const Handler& saved : handlers_) restore(saved);
  }

 private:
  struct Handler {
    int signal = 0;
    struct sigaction action = {};
  };

  // Up to 13.0 at least, the first compile puts these handlers back with signal(), which replaces their
  // flags by SA_RESTART: Ctrl-C would then interrupt no read. Any other change is the program's own.
  static void restore(const Handler& saved) {
    struct sigaction now = {};
    ::sigaction(saved.signal, nullptr, &now);
    const bool set_by_signal = (now.sa_flags & (SA_RESTART | SA_SIGINFO | SA_ONSTACK)) == SA_RESTART;
    if (set_by_signal && now.sa_handler == saved.action.sa_handler && now.sa_flags != saved.action.sa_flags) {
      ::sigaction(saved.signal, &saved.action, nullptr);
    }
  }

  // NVRTC before 12.6.2 leaves the calling thread in the C locale, even when it fails.
  locale_t locale_ = ::uselocale(nullptr);
  std::array<Handler, 3> handlers_ = {{{SIGINT}, {SIGTERM}, {SIGXFSZ}}};
};

}  // namespace fusewright
