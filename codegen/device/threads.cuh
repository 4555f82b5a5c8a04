// How threads, blocks and kernels wait for each other and exchange values.
// Below sm_90 a cluster is one block.

// @helper shuffle_xor
#ifndef FUSEWRIGHT_SIMULATOR
template <class T>
DEVICE T shuffle_xor(T value, int lane_mask) {
  return T(__shfl_xor_sync(~0u, +value, lane_mask));
}
#endif

// @helper shuffle
#ifndef FUSEWRIGHT_SIMULATOR
template <class T>
DEVICE T shuffle(T value, int source_lane) {
  return T(__shfl_sync(~0u, +value, source_lane));
}
#endif

// @helper block_barrier
#ifndef FUSEWRIGHT_SIMULATOR
DEVICE void block_barrier() { __syncthreads(); }
#endif

// @helper shared_load shared_store
#ifndef FUSEWRIGHT_SIMULATOR
template <class T>
DEVICE T shared_load(const T* slot) {
  return *slot;
}
template <class T, class Value>
DEVICE void shared_store(T* slot, Value value) {
  *slot = value;
}
#endif

// @helper cluster_arrive cluster_wait cluster_barrier
// An arrival and a wait prove that the peers have started; only the full barrier orders memory.
#if __CUDA_ARCH__ >= 900
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
#elif !defined(FUSEWRIGHT_SIMULATOR)
DEVICE void cluster_arrive() {}
DEVICE void cluster_wait() {}
DEVICE void cluster_barrier() { __syncthreads(); }
#endif

// @helper cluster_store
#ifndef FUSEWRIGHT_SIMULATOR
// Stores to the slot's counterpart in the block of that rank.
template <class T, class Value>
DEVICE void cluster_store(T* slot, int rank, Value given) {
  const T value = given;
#if __CUDA_ARCH__ >= 900
  u32 address = u32(__cvta_generic_to_shared(slot));
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  if constexpr (sizeof(T) == 8) {
    asm volatile("st.shared::cluster.b64 [%0], %1;" ::"r"(address), "l"(reinterpret<u64>(value)) : "memory");
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(address), "r"(reinterpret<u32>(value)) : "memory");
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("st.shared::cluster.b16 [%0], %1;" ::"r"(address), "h"(u16(value)) : "memory");
  } else {
    asm volatile("st.shared::cluster.b8 [%0], %1;" ::"r"(address), "r"(u32(value)) : "memory");
  }
#else
  *slot = value;
#endif
}
#endif

// @helper wait_for_predecessor
DEVICE void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// @helper release_successor
DEVICE void release_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
