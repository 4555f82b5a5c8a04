// What a simulated kernel asks of the library. Both sides compile this text, so it includes nothing.
#ifndef FUSEWRIGHT_SIMULATOR_HOOKS
#define FUSEWRIGHT_SIMULATOR_HOOKS

namespace fusewright::simulator {

// Scatters to one address do not race with each other, nor do atomics.
enum class Use : unsigned char { Load, Store, Scatter, Atomic, Prefetch };

// No hook returns from a fault.
struct Hooks {
  unsigned (*thread_index)();
  unsigned (*block_index)();
  unsigned (*grid_size)();
  void (*check_global)(const void* address, int bytes, Use use);
  // A shared array in the kernel's text only lends its address. These give the block's own copy of a slot.
  void* (*own_slot)(const void* slot, int bytes, int alignment, Use use);
  void* (*peer_slot)(const void* slot, int bytes, int alignment, int rank, Use use);
  unsigned long long (*shuffle)(unsigned long long bits, int source_lane);
  void (*block_barrier)(int line);
  void (*cluster_arrive)(bool orders_memory);
  void (*cluster_wait)();
  void (*fail_assertion)(const char* message);
  double (*erfinv)(double x);
  double (*erfcinv)(double x);
};

}  // namespace fusewright::simulator

#endif
