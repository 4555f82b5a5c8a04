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
  Function* find(const char* symbol) const {
    void* const address = ::dlsym(handle_, symbol);
    if (address == nullptr) fail(ErrorKind::Environment, name_, " has no function ", symbol);
    return reinterpret_cast<Function*>(address);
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

// Declares a variable or a member that points to a function of the SharedLibrary `library`.
#define FUSEWRIGHT_IMPORT(name, symbol) decltype(symbol)* const name = library.find<decltype(symbol)>(#symbol)

}  // namespace fusewright
