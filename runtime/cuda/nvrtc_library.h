// Finds NVRTC and opens it at run time. Nothing links against it, so the package imports without it.
#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

#include "runtime/cuda/nvrtc.h"
#include "runtime/support/shared_library.h"

namespace fusewright {

struct NvrtcLibrary {
  SharedLibrary library;
  NvrtcInfo info;
  std::string build;  // tells patch releases apart, which the version does not
  std::vector<int> architectures;
  FUSEWRIGHT_IMPORT(error_string, nvrtcGetErrorString);
  FUSEWRIGHT_IMPORT(create, nvrtcCreateProgram);
  FUSEWRIGHT_IMPORT(destroy, nvrtcDestroyProgram);
  FUSEWRIGHT_IMPORT(compile, nvrtcCompileProgram);
  FUSEWRIGHT_IMPORT(log_size, nvrtcGetProgramLogSize);
  FUSEWRIGHT_IMPORT(log, nvrtcGetProgramLog);
  FUSEWRIGHT_IMPORT(ptx_size, nvrtcGetPTXSize);
  FUSEWRIGHT_IMPORT(ptx, nvrtcGetPTX);
  FUSEWRIGHT_IMPORT(cubin_size, nvrtcGetCUBINSize);
  FUSEWRIGHT_IMPORT(cubin, nvrtcGetCUBIN);
};

const NvrtcLibrary& nvrtc_library();
// How to get the newest NVRTC that the installed driver runs, as the end of a sentence.
std::string advice_on_newer_nvrtc();

}  // namespace fusewright
