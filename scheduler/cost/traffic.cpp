#include "scheduler/cost/traffic.h"

#include <algorithm>
#include <numeric>

#include "scheduler/domain/chains.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {

BytesMoved bytes_moved(const Domain& domain, const Tile& tile) {
  std::vector<BytesMoved> by_tensor(domain.tensors.size());
  for (const Domain* part : with_chained_domains(domain)) {
    for (const auto& access : part->instructions) {
      if (!access.accesses_memory()) continue;
      const KernelTensor& tensor = domain.tensors[access.tensor];
      const int64_t width = size_of(tensor.dtype);
      int64_t& bytes = access.writes() ? by_tensor[access.tensor].written : by_tensor[access.tensor].read;
      bytes = access.partial ? partial_count(access, tile) * tensor.span * width
                             : std::min(bytes + part->points(access.dims) * width, tensor.span * width);
    }
  }
  return std::accumulate(by_tensor.begin(), by_tensor.end(), BytesMoved{});
}

BytesMoved bytes_moved(const Launch& launch) {
  BytesMoved total;
  for (const Body& body : launch.bodies) total = total + bytes_moved(*body.domain, body.tile);
  return total;
}

}  // namespace fusewright
