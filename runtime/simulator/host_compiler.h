// Builds a kernel's text into a shared object, with $CXX or else c++.
#pragma once

#include <string>

#include "codegen/kernel.h"

namespace fusewright::simulator {

// An empty folder under $TMPDIR or /tmp that lasts as long as this object.
class WorkFolder {
 public:
  WorkFolder();
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder();

  std::string path_of(std::string_view name) const;
  // Returns the new file's path.
  std::string write(std::string_view name, std::string_view bytes) const;

 private:
  std::string path_;
};

// The shared object's bytes, from the disk cache if it has them.
std::string shared_object_for(const Kernel& kernel);

}  // namespace fusewright::simulator
