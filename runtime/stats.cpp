#include "runtime/stats.h"

namespace fusewright {

Stats& stats() {
  static Stats counts;
  return counts;
}

}  // namespace fusewright
