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
    for (const auto& value : domain.values) {
      if (!value.accesses_memory()) continue;
      const KernelTensor& tensor = domain.tensors[value.tensor];
      const int64_t width = size_of(tensor.dtype);
      int64_t& bytes = value.writes() ? by_tensor[value.tensor].written : by_tensor[value.tensor].read;
      bytes = value.partial ? partial_count(value, body.tile) * tensor.span * width
                            : std::min(bytes + domain.points(value.dims) * width, tensor.span * width);
    }
    for (const auto [read, written] : by_tensor) {
      total.read += read;
      total.written += written;
    }
  }
  return total;
}

}  // namespace fusewright
