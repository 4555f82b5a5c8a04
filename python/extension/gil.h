// Releases and retakes the GIL. During shutdown, Python ends any other thread that asks for it by unwinding
// its stack, which aborts the process in the destructor of pybind11's guard. Here it sleeps instead.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <utility>

namespace fusewright::python {

class WithoutGil {
 public:
  WithoutGil() { current = this; }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    take();
    current = nullptr;
  }

 private:
  friend class WithGil;

  void take() const noexcept {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) ::pause();
    }
  }

  static inline thread_local WithoutGil* current = nullptr;  // null while the thread has the GIL
  PyThreadState* state_ = PyEval_SaveThread();
};

// Retakes the GIL inside a WithoutGil of the same thread. Does nothing unless `takes`, or inside another.
class WithGil {
 public:
  explicit WithGil(bool takes) : outer_(takes ? std::exchange(WithoutGil::current, nullptr) : nullptr) {
    if (outer_ != nullptr) outer_->take();
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() {
    if (outer_ == nullptr) return;
    PyEval_SaveThread();
    WithoutGil::current = outer_;
  }

 private:
  WithoutGil* outer_;
};

}  // namespace fusewright::python
