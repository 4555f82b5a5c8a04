// Finds NVRTC and opens it at run time. Nothing links against it, so the package imports without it.
#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

#include "runtime/cuda/nvrtc.h"

namespace fusewright {

struct NvrtcLibrary {
  NvrtcInfo info;
  std::string build;  // tells patch releases apart, which the version does not
  std::vector<int> architectures;
  decltype(&nvrtcGetErrorString) error_string = nullptr;
  decltype(&nvrtcCreateProgram) create = nullptr;
  decltype(&nvrtcDestroyProgram) destroy = nullptr;
  decltype(&nvrtcCompileProgram) compile = nullptr;
  decltype(&nvrtcGetProgramLogSize) log_size = nullptr;
  decltype(&nvrtcGetProgramLog) log = nullptr;
  decltype(&nvrtcGetPTXSize) ptx_size = nullptr;
  decltype(&nvrtcGetPTX) ptx = nullptr;
  decltype(&nvrtcGetCUBINSize) cubin_size = nullptr;
  decltype(&nvrtcGetCUBIN) cubin = nullptr;

  bool at_least(int major, int minor) const {
    return info.major > major || (info.major == major && info.minor >= minor);
  }
};

const NvrtcLibrary& nvrtc_library();
// How to get the newest NVRTC that the installed driver runs, as the end of a sentence.
std::string advice_on_newer_nvrtc();

}  // namespace fusewright
