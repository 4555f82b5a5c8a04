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

// @helper pin_loads
// Emits no instruction, but keeps the assembler from moving the loads above it down to their uses, where
// each would wait for memory alone.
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

// @helper init_mbarriers send await_mail
// A cluster barrier waits for all of a block's earlier stores, and empties its L1 cache. A mailbox only
// counts the bytes that peers send. Mailboxes are opened before the block arrives at the cluster.
#if __CUDA_ARCH__ >= 900
DEVICE void init_mbarriers(u64* boxes, int count) {
  if (threadIdx.x != 0) return;
  UNROLL for (int k = 0; k < count; ++k) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(u32(__cvta_generic_to_shared(boxes + k)))
                 : "memory");
  }
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

template <class T>
DEVICE void send(T* slot, int rank, T value, u64* box) {
  u32 address = u32(__cvta_generic_to_shared(slot)), counter = u32(__cvta_generic_to_shared(box));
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

// `earlier` counts the deliveries that this box has had.
DEVICE void await_mail(u64* box, int bytes, int earlier) {
  const u32 counter = u32(__cvta_generic_to_shared(box));
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(counter), "r"(bytes)
                 : "memory");
  }
  for (u32 has_come = 0; !has_come;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(has_come)
        : "r"(counter), "r"(earlier & 1)
        : "memory");
  }
}
#else
DEVICE void init_mbarriers(u64*, int) {}
template <class T>
DEVICE void send(T* slot, int rank, T value, u64*) {
  cluster_store(slot, rank, value);
}
DEVICE void await_mail(u64*, int, int) { cluster_barrier(); }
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
