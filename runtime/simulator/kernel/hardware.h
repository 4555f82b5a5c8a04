// Stands before a kernel's text, in place of CUDA and of the helpers that only hardware has.
#define FUSEWRIGHT_SIMULATOR
#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace simulator = fusewright::simulator;
EXPORTED const simulator::Hooks* fusewright_hooks;
const simulator::Hooks* fusewright_hooks;

#define DEVICE inline __attribute__((always_inline))
#define UNROLL
#define KERNEL(threads, resident_blocks) CLUSTER_KERNEL(threads, resident_blocks, 1)
#define CLUSTER_KERNEL(threads, resident_blocks, cluster)           \
  constexpr int kStatedThreads = threads, kStatedCluster = cluster; \
  extern "C" void
// The library finds these arrays in the symbol table. They lie far enough apart for an overrun to show.
#define SHARED alignas(65536) static
#define TABLE(words) const Table<words>&

struct Coordinate {
  unsigned x;
};
#define threadIdx (Coordinate{fusewright_hooks->thread_index()})
#define blockIdx (Coordinate{fusewright_hooks->block_index()})
#define gridDim (Coordinate{fusewright_hooks->grid_size()})

struct uint2 {
  unsigned x, y;
};
struct uint4 {
  unsigned x, y, z, w;
};

DEVICE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

template <class Word>
DEVICE Word atomicCAS(Word* word, Word expected, Word desired) {
  fusewright_hooks->check_global(word, sizeof(Word), simulator::Use::Atomic);
  const Word old = *word;  // one host thread runs the whole launch
  if (old == expected) *word = desired;
  return old;
}

template <class Chunk>
DEVICE const Chunk* source_at(const void* p, int offset) {
  fusewright_hooks->check_global((const char*)p + offset, sizeof(Chunk), simulator::Use::Load);
  return (const Chunk*)((const char*)p + offset);
}

template <class Chunk>
DEVICE Chunk* target_at(void* p, int offset) {
  fusewright_hooks->check_global((char*)p + offset, sizeof(Chunk), simulator::Use::Store);
  return (Chunk*)((char*)p + offset);
}

template <class T>
DEVICE void check_scatter(T* p) {
  fusewright_hooks->check_global(p, sizeof(T), simulator::Use::Scatter);
}

template <class T>
DEVICE void check_prefetch(const T* p) {
  fusewright_hooks->check_global(p, sizeof(T), simulator::Use::Prefetch);
}

template <class T>
DEVICE void check_atomic(T* p) {
  fusewright_hooks->check_global(p, sizeof(T), simulator::Use::Atomic);
}

template <class T>
DEVICE T shared_load(const T* slot) {
  return *(const T*)fusewright_hooks->own_slot(slot, sizeof(T), alignof(T), simulator::Use::Load);
}

template <class T, class Value>
DEVICE void shared_store(T* slot, Value value) {
  *(T*)fusewright_hooks->own_slot(slot, sizeof(T), alignof(T), simulator::Use::Store) = value;
}

// The element's place, for an atomic update of shared memory.
template <class T>
DEVICE T* shared_atomic(T* slot) {
  return (T*)fusewright_hooks->own_slot(slot, sizeof(T), alignof(T), simulator::Use::Atomic);
}

template <class T, class Value>
DEVICE void cluster_store(T* slot, int rank, Value value) {
  *(T*)fusewright_hooks->peer_slot(slot, sizeof(T), alignof(T), rank, simulator::Use::Store) = value;
}

template <class T>
DEVICE T cluster_load(const T* slot, int rank, int offset = 0) {
  return *(T*)fusewright_hooks->peer_slot(slot + offset, sizeof(T), alignof(T), rank, simulator::Use::Load);
}

// A value in the low end of a word.
template <class T>
union InWord {
  unsigned long long word;
  T value;
};

template <class T>
DEVICE T shuffle(T value, int source_lane) {
  InWord<T> bits = {0};
  bits.value = value;
  bits.word = fusewright_hooks->shuffle(bits.word, source_lane);
  return bits.value;
}

template <class T>
DEVICE T shuffle_xor(T value, int lane_mask) {
  return shuffle(value, threadIdx.x ^ lane_mask);
}

DEVICE void block_barrier(int line = __builtin_LINE()) { fusewright_hooks->block_barrier(line); }
DEVICE void cluster_arrive() { fusewright_hooks->cluster_arrive(false); }
DEVICE void cluster_wait() { fusewright_hooks->cluster_wait(); }
DEVICE void cluster_barrier() {
  fusewright_hooks->cluster_arrive(true);
  fusewright_hooks->cluster_wait();
}

DEVICE void fail_assertion(const char* message) { fusewright_hooks->fail_assertion(message); }

template <class... Parameters>
DEVICE void call_with_words(void (*kernel)(Parameters...), const unsigned long long* words) {
  static_assert(((sizeof(Parameters) <= sizeof(*words)) && ...));
  struct InOrder {  // braces evaluate from left to right, which a call does not
    DEVICE InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  InOrder{kernel, InWord<Parameters>{*words++}.value...};
}

template <class... Parameters>
constexpr int count_parameters(void (*)(Parameters...)) {
  return sizeof...(Parameters);
}

// A kernel with a table takes all the words at once.
template <class Table>
DEVICE void call_with_words(void (*kernel)(const Table&), const unsigned long long* words) {
  kernel(*reinterpret_cast<const Table*>(words));
}

template <class Table>
constexpr int count_parameters(void (*)(const Table&)) {
  return sizeof(Table) / sizeof(unsigned long long);
}

// Follows the kernel's text.
#define SIMULATE(kernel)                                                                               \
  EXPORTED void fusewright_thread(const unsigned long long* words) { call_with_words(kernel, words); } \
  EXPORTED const int fusewright_signature[] = {count_parameters(kernel), kStatedThreads, kStatedCluster};
