#include "scheduler/cost/traffic.h"

#include <algorithm>

#include "scheduler/domain/domain.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {

BytesMoved bytes_moved(const Launch& launch) {
  BytesMoved total;
  for (const Body& body : launch.bodies) {
    const Domain& domain = *body.domain;
    std::vector<BytesMoved> by_tensor(domain.tensors.size());
    for (const auto& access : domain.instructions) {
      if (!access.accesses_memory()) continue;
      const KernelTensor& tensor = domain.tensors[access.tensor];
      const int64_t width = size_of(tensor.dtype);
      int64_t& bytes = access.writes() ? by_tensor[access.tensor].written : by_tensor[access.tensor].read;
      bytes = access.partial ? partial_count(access, body.tile) * tensor.span * width
                             : std::min(bytes + domain.points(access.dims) * width, tensor.span * width);
    }
    for (const auto [read, written] : by_tensor) {
      total.read += read;
      total.written += written;
    }
  }
  return total;
}

}  // namespace fusewright
