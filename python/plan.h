// What `plan` gives to Python.
#pragma once

#include <string>
#include <vector>

#include "codegen/kernel.h"

namespace fusewright::python {

struct KernelReport : Kernel {
  std::string tile;
  int architecture = 0;
};

struct PlanReport {
  std::vector<KernelReport> kernels;
  std::string text;
};

}  // namespace fusewright::python
