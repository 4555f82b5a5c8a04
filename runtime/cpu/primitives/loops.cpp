#include "runtime/cpu/primitives/loops.h"

#include "runtime/support/files.h"

namespace fusewright::cpu {

int vector_bytes() {
  const std::string limit = environment("FUSEWRIGHT_VECTOR_BYTES");
  if (!limit.empty() && limit != "16" && limit != "32" && limit != "64")
    fail(ErrorKind::Environment, "FUSEWRIGHT_VECTOR_BYTES should be 16, 32 or 64, but is '", limit, "'");
#ifdef __x86_64__
  if (limit == "16" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 16;
  const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq");
  return has_avx512 && limit != "32" ? 64 : 32;
#else
  return 16;
#endif
}

}  // namespace fusewright::cpu
