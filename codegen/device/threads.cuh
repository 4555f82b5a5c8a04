// Synchronization and communication between threads, blocks and kernels.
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

// @helper pin_loads
// A scheduling barrier that emits no instruction. Without it ptxas sinks each earlier load to its first use,
// and the loads' latencies no longer overlap.
DEVICE void pin_loads() {
#ifndef FUSEWRIGHT_SIMULATOR
  __syncwarp();
#endif
}

// @helper block_barrier
#ifndef FUSEWRIGHT_SIMULATOR
DEVICE void block_barrier() { __syncthreads(); }
#endif

// @helper shared_load shared_store
#ifndef FUSEWRIGHT_SIMULATOR
template <class T>
DEVICE T shared_load(const T* location) {
  return *location;
}
template <class T, class Value>
DEVICE void shared_store(T* location, Value value) {
  *location = value;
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

// @helper publish_to_peers
// A cluster barrier that orders only the block's accesses to its own shared memory before its peers' later
// ones. A full one also waits for global memory, which takes far longer.
DEVICE void publish_to_peers() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_arrive();
  cluster_wait();
#else
  cluster_barrier();
#endif
}

// @helper cluster_store
#ifndef FUSEWRIGHT_SIMULATOR
// Stores to the same location in the shared memory of the cluster's block `rank`.
template <class T, class Value>
DEVICE void cluster_store(T* location, int rank, Value given) {
  const T value = given;
#if __CUDA_ARCH__ >= 900
  u32 address = u32(__cvta_generic_to_shared(location));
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
  *location = value;
#endif
}
#endif

// @helper cluster_load
#ifndef FUSEWRIGHT_SIMULATOR
// Loads 4 or 8 bytes from the shared memory of the cluster's block `rank`. Loads that differ only in `offset`
// share the translation of their address.
template <class T>
DEVICE T cluster_load(const T* location, int rank, int offset = 0) {
#if __CUDA_ARCH__ >= 900
  u32 address = u32(__cvta_generic_to_shared(location));
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  address += offset * sizeof(T);
  if constexpr (sizeof(T) == 8) {
    u64 bits;
    asm volatile("ld.shared::cluster.b64 %0, [%1];" : "=l"(bits) : "r"(address) : "memory");
    return reinterpret<T>(bits);
  } else {
    u32 bits;
    asm volatile("ld.shared::cluster.b32 %0, [%1];" : "=r"(bits) : "r"(address) : "memory");
    return reinterpret<T>(bits);
  }
#else
  return location[offset];
#endif
}
#endif

// @helper shared_increment
DEVICE void shared_increment(int* counter) {
#ifdef FUSEWRIGHT_SIMULATOR
  ++*shared_atomic(counter);
#else
  atomicAdd(counter, 1);
#endif
}

// @helper init_mbarriers send_to_peer wait_mbarrier
// Blocks of a cluster exchange values with asynchronous stores, and the receiver waits on an mbarrier
// that counts their bytes. A cluster barrier would also wait for all earlier stores, and invalidate the L1
// cache. A block must initialize its mbarriers before `cluster_arrive`.
#if __CUDA_ARCH__ >= 900
DEVICE void init_mbarriers(u64* barriers, int count) {
  if (threadIdx.x != 0) return;
  UNROLL for (int k = 0; k < count; ++k) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(u32(__cvta_generic_to_shared(barriers + k)))
                 : "memory");
  }
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

template <class T>
DEVICE void send_to_peer(T* location, int rank, T value, u64* mbarrier) {
  u32 address = u32(__cvta_generic_to_shared(location)), counter = u32(__cvta_generic_to_shared(mbarrier));
  asm("mapa.shared::cluster.u32 %0, %0, %2; mapa.shared::cluster.u32 %1, %1, %2;"
      : "+r"(address), "+r"(counter)
      : "r"(rank));
  if constexpr (sizeof(T) == 8) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(address),
                 "l"(reinterpret<u64>(value)), "r"(counter)
                 : "memory");
  } else {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(address),
                 "r"(reinterpret<u32>(value)), "r"(counter)
                 : "memory");
  }
}

// Waits until `bytes` have arrived. `earlier` is the number of earlier waits on this mbarrier.
DEVICE void wait_mbarrier(u64* mbarrier, int bytes, int earlier) {
  const u32 counter = u32(__cvta_generic_to_shared(mbarrier));
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(counter), "r"(bytes)
                 : "memory");
  }
  for (u32 has_arrived = 0; !has_arrived;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(has_arrived)
        : "r"(counter), "r"(earlier & 1)
        : "memory");
  }
}
#else
DEVICE void init_mbarriers(u64*, int) {}
template <class T>
DEVICE void send_to_peer(T* location, int rank, T value, u64*) {
  cluster_store(location, rank, value);
}
DEVICE void wait_mbarrier(u64*, int, int) { cluster_barrier(); }
#endif

// @helper wait_for_predecessor
// Programmatic dependent launch: waits until the previous kernel has finished and its stores are visible.
DEVICE void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// @helper release_successor
// Programmatic dependent launch: lets the next kernel start.
DEVICE void release_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
