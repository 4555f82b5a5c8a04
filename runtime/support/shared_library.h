// A wrapper of dlopen. The library is never closed.
#pragma once

#include <dlfcn.h>

#include <string>

#include "ir/support/error.h"

namespace fusewright {

class SharedLibrary {
 public:
  // A path, or a name for the loader to find. Failure is an environment error with the loader's reason.
  explicit SharedLibrary(const std::string& name)
      : name_(name), handle_(::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail(ErrorKind::Environment, ::dlerror());
  }

  template <class Function>
  void find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(::dlsym(handle_, symbol));
    if (function == nullptr) fail(ErrorKind::Environment, name_, " has no function ", symbol);
  }

  // The file in which the loader found it.
  std::string path_of(const char* symbol) const {
    Dl_info info = {};
    return ::dladdr(::dlsym(handle_, symbol), &info) != 0 ? info.dli_fname : name_;
  }

 private:
  std::string name_;
  void* handle_;
};

}  // namespace fusewright
