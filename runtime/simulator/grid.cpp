#include "runtime/simulator/grid.h"

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <numeric>
#include <vector>

#include "ir/support/error.h"
#include "runtime/evaluator/expressions.h"
#include "runtime/simulator/fiber.h"

namespace fusewright::simulator {
namespace {

constexpr unsigned kLanes = 32;
// The fibers of one block are kept between launches, since a new stack costs several system calls.
constexpr size_t kKeptFibers = 1024;

using Bits = unsigned long long;

struct Thread;

struct Warp {
  // Double-buffered: a lane may offer its next value before the others have taken the last.
  std::array<std::array<Bits, kLanes>, 2> offered{};
  int turn = 0;
  std::vector<Thread*> waiting;
};

struct Block {
  unsigned index = 0;
  Scope scope;
  std::vector<SharedArray> arrays;
  std::vector<Thread*> waiting;
  int barrier_line = 0;
};

struct Thread {
  unsigned index = 0;  // in its block
  Block* block = nullptr;
  Warp* warp = nullptr;
  std::unique_ptr<Fiber> fiber;  // from its start to its end
  const char* waits_at = nullptr;
  int64_t arrived_in_phase = -1;  // from an arrival at the cluster's barrier until the wait
  bool knows_peers_started = false;
};

struct Cluster {
  Scope scope;
  uint32_t time = 1;
  int64_t phase = 0;  // of its barrier
  uint32_t arrivals = 0;
  bool phase_orders_memory = true;
  std::vector<Thread*> waiting;
  Thread* unsettled_visitor = nullptr;  // accessed a peer since the last full barrier
};

// An access, as a message needs it.
struct Request {
  uintptr_t address;
  int bytes;
  Use use;
  bool shared;
};

std::string_view name_of(Use use) {
  constexpr std::array<std::string_view, 5> kNames = {"load", "store", "scatter", "atomic update",
                                                      "prefetch"};
  return kNames.at(static_cast<size_t>(use));
}

class Grid;
thread_local Grid* running_grid = nullptr;
thread_local std::vector<std::unique_ptr<Fiber>> idle_fibers;

class Grid {
 public:
  Grid(const Kernel& kernel, const Module& module, const uint64_t* parameters,
       std::span<const Region> regions)
      : kernel_(kernel),
        module_(module),
        parameters_(parameters),
        memory_(regions),
        blocks_(kernel.cluster),
        warps_(blocks_.size() * kernel.threads / kLanes),
        threads_(warps_.size() * kLanes) {
    for (Block& block : blocks_) {
      for (const Extent& array : module.shared_arrays()) block.arrays.emplace_back(array.bytes);
    }
    for (size_t at = 0; at < threads_.size(); ++at) {
      threads_[at].index = at % kernel.threads;
      threads_[at].block = &blocks_[at / kernel.threads];
      threads_[at].warp = &warps_[at / kLanes];
    }
    running_grid = this;
  }
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;
  ~Grid() {
    running_grid = nullptr;
    if (idle_fibers.size() > kKeptFibers) idle_fibers.resize(kKeptFibers);
  }

  void run_cluster(uint32_t index) {
    start_cluster(index);
    while (!ready_.empty()) {
      current_ = ready_.back();
      ready_.pop_back();
      run_current_thread();
    }
    check_clean_exit();
  }

  // An exception cannot pass through the kernel's frames, so the fiber hands it over and is abandoned.
  template <auto method, class... Arguments>
  static auto hook(Arguments... arguments) {
    Grid& grid = *running_grid;
    try {
      return (grid.*method)(arguments...);
    } catch (...) {
      grid.failure_ = std::current_exception();
    }
    grid.current_->fiber->pause();
    std::terminate();
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): `hook` takes members
  void fail_assertion(const char* message) const { fail(kind_of_failure(message), message); }

  unsigned thread_index() const { return current_->index; }
  unsigned block_index() const { return current_->block->index; }
  unsigned grid_size() const { return kernel_.blocks; }

  void check_global(const void* address, int bytes, Use use) {
    const Request request = {reinterpret_cast<uintptr_t>(address), bytes, use, false};
    const GlobalMemory::Area* area = memory_.find(request.address, bytes);
    if (area == nullptr) refuse(request, "is out of bounds");
    if (use == Use::Prefetch) return;  // it reads no value, so it races with nothing
    if (!area->is_aligned(request.address, bytes)) refuse(request, "is off alignment");
    if (use != Use::Load && !area->writable) refuse(request, "is to read-only memory");
    if (area->shadow != nullptr) record(request, *area->shadow, request.address - area->origin, bytes);
  }

  void* own_slot(const void* slot, int bytes, int alignment, Use use) {
    return slot_in(*current_->block, {reinterpret_cast<uintptr_t>(slot), bytes, use, true}, alignment);
  }

  void* peer_slot(const void* slot, int bytes, int alignment, int rank, Use use) {
    if (rank < 0 || rank >= kernel_.cluster)
      fault("accesses rank ", rank, " of a cluster of ", kernel_.cluster);
    if (&blocks_[rank] != current_->block) {
      if (!current_->knows_peers_started) fault("accesses rank ", rank, ", which may not have started");
      cluster_.unsettled_visitor = current_;
    }
    return slot_in(blocks_[rank], {reinterpret_cast<uintptr_t>(slot), bytes, use, true}, alignment);
  }

  Bits shuffle(Bits bits, int source_lane) {
    Warp& warp = *current_->warp;
    auto& offered = warp.offered[warp.turn];
    offered[current_->index % kLanes] = bits;
    if (warp.waiting.size() + 1 < kLanes) {
      wait_in(warp.waiting, "a shuffle");
    } else {
      warp.turn ^= 1;
      wake(warp.waiting);
    }
    return offered[static_cast<unsigned>(source_lane) % kLanes];
  }

  void block_barrier(int line) {
    Block& block = *current_->block;
    if (!block.waiting.empty() && line != block.barrier_line) {
      fault("is at the barrier on line ", line, " while others are at the one on line ", block.barrier_line);
    }
    block.barrier_line = line;
    if (block.waiting.size() + 1 < block.scope.threads) {
      wait_in(block.waiting, "a block barrier");
    } else {
      block.scope.last_barrier = ++cluster_.time;
      wake(block.waiting);
    }
  }

  void cluster_arrive(bool orders_memory) {
    if (current_->arrived_in_phase >= 0) fault("arrives at the cluster barrier twice without waiting");
    current_->arrived_in_phase = cluster_.phase;
    cluster_.phase_orders_memory &= orders_memory;
    if (++cluster_.arrivals == cluster_.scope.threads) finish_cluster_phase();
  }

  void cluster_wait() {
    if (current_->arrived_in_phase < 0) fault("waits at the cluster barrier without arriving");
    if (current_->arrived_in_phase == cluster_.phase) wait_in(cluster_.waiting, "a cluster barrier");
    current_->arrived_in_phase = -1;
    current_->knows_peers_started = true;
  }

 private:
  void start_cluster(uint32_t index) {
    const auto block_threads = static_cast<uint32_t>(kernel_.threads);
    const auto cluster_threads = static_cast<uint32_t>(threads_.size());
    cluster_ = {.scope = {index * cluster_threads, cluster_threads}};
    unsigned block_index = index * kernel_.cluster;
    for (Block& block : blocks_) {
      block.index = block_index++;
      block.scope = {block.index * block_threads, block_threads};
      for (SharedArray& array : block.arrays) array.shadow.forget();
    }
    for (Thread& thread : threads_) {
      thread.arrived_in_phase = -1;
      thread.knows_peers_started = false;
      ready_.push_back(&thread);
    }
    std::ranges::reverse(ready_);
  }

  // A fiber that pauses here is idle, and may next be resumed by another launch.
  [[noreturn]] static void thread_main() {
    while (true) {
      Grid& grid = *running_grid;
      grid.module_.run_thread(grid.parameters_);
      grid.current_->waits_at = nullptr;
      if (!grid.hand_fiber_over()) grid.current_->fiber->pause();
    }
  }

  // Threads that never wait run one after another on one stack, with no switch between them.
  bool hand_fiber_over() {
    if (ready_.empty() || ready_.back()->fiber) return false;
    ready_.back()->fiber = std::move(current_->fiber);
    current_ = ready_.back();
    ready_.pop_back();
    return true;
  }

  void run_current_thread() {
    std::unique_ptr<Fiber>& fiber = current_->fiber;
    if (!fiber) {
      if (idle_fibers.empty()) idle_fibers.push_back(std::make_unique<Fiber>(thread_main));
      fiber = std::move(idle_fibers.back());
      idle_fibers.pop_back();
    }
    fiber->resume();
    if (failure_) std::rethrow_exception(failure_);
    if (current_->waits_at == nullptr) idle_fibers.push_back(std::move(current_->fiber));
  }

  void check_clean_exit() {
    for (Thread& thread : threads_) {
      current_ = &thread;
      if (thread.waits_at != nullptr) fault("waits at ", thread.waits_at, " that not all threads reach");
    }
    current_ = cluster_.unsettled_visitor;
    if (current_ != nullptr) fault("accesses a peer that may have exited: no cluster barrier follows");
  }

  void wait_in(std::vector<Thread*>& waiting, const char* what) {
    waiting.push_back(current_);
    current_->waits_at = what;
    current_->fiber->pause();
  }

  void wake(std::vector<Thread*>& waiting) {
    ready_.insert(ready_.end(), waiting.begin(), waiting.end());
    waiting.clear();
  }

  void finish_cluster_phase() {
    if (cluster_.phase_orders_memory) {
      cluster_.scope.last_barrier = ++cluster_.time;
      for (Block& block : blocks_) block.scope.last_barrier = cluster_.time;
      cluster_.unsettled_visitor = nullptr;
    }
    ++cluster_.phase;
    cluster_.arrivals = 0;
    cluster_.phase_orders_memory = true;
    wake(cluster_.waiting);
  }

  void* slot_in(Block& block, const Request& request, int alignment) {
    const std::span<const Extent> extents = module_.shared_arrays();
    const auto extent = std::ranges::find_if(
        extents, [&](const Extent& array) { return array.holds(request.address, request.bytes); });
    if (extent == extents.end()) refuse(request, "is out of bounds");
    SharedArray& array = block.arrays[extent - extents.begin()];
    const size_t offset = request.address - extent->begin;
    if ((offset & (alignment - 1)) != 0) refuse(request, "is off alignment");
    for (size_t part = offset; part < offset + request.bytes; part += alignment) {
      record(request, array.shadow, part, alignment);
    }
    if (request.use == Use::Load && !array.shadow.was_written(offset, request.bytes)) {
      refuse(request, "reads what nothing wrote");
    }
    return &array.data[offset];
  }

  void record(const Request& request, Shadow& shadow, size_t offset, size_t bytes) const {
    const Scope& block = current_->block->scope;
    const Access access = {block.first_thread + current_->index, cluster_.time, request.use};
    if (const Access* rival = shadow.record(offset, bytes, access, block, cluster_.scope)) {
      refuse(request, text("races with the ", name_of(rival->use), " by block ",
                           rival->thread / block.threads, ", thread ", rival->thread % block.threads));
    }
  }

  [[noreturn]] void refuse(const Request& request, std::string_view reason) const {
    const std::string location =
        request.shared ? describe_address(request.address, module_.shared_arrays(), "shared array")
                       : describe_address(request.address, memory_.extents(), "region");
    fault("its ", request.bytes, "-byte ", name_of(request.use), " at ", location, " ", reason);
  }

  template <class... Pieces>
  [[noreturn]] void fault(const Pieces&... pieces) const {
    fail(ErrorKind::Internal, "internal error: simulated kernel ", kernel_.name, ", block ", block_index(),
         ", thread ", thread_index(), ": ", pieces...);
  }

  const Kernel& kernel_;
  const Module& module_;
  const uint64_t* parameters_;
  GlobalMemory memory_;
  Cluster cluster_;
  std::vector<Block> blocks_;
  std::vector<Warp> warps_;
  std::vector<Thread> threads_;
  std::vector<Thread*> ready_;  // the last runs first, so a warp gets through its shuffles while it is cached
  Thread* current_ = nullptr;
  std::exception_ptr failure_;
};

}  // namespace

const Hooks& grid_hooks() {
  static constexpr Hooks kHooks = {
      .thread_index = Grid::hook<&Grid::thread_index>,
      .block_index = Grid::hook<&Grid::block_index>,
      .grid_size = Grid::hook<&Grid::grid_size>,
      .check_global = Grid::hook<&Grid::check_global>,
      .own_slot = Grid::hook<&Grid::own_slot>,
      .peer_slot = Grid::hook<&Grid::peer_slot>,
      .shuffle = Grid::hook<&Grid::shuffle>,
      .block_barrier = Grid::hook<&Grid::block_barrier>,
      .cluster_arrive = Grid::hook<&Grid::cluster_arrive>,
      .cluster_wait = Grid::hook<&Grid::cluster_wait>,
      .fail_assertion = Grid::hook<&Grid::fail_assertion>,
      .erfinv = evaluator::RealExpressions::erfinv,
      .erfcinv = evaluator::RealExpressions::erfcinv,
  };
  return kHooks;
}

void run_grid(const Kernel& kernel, const Module& module, std::span<const uint64_t> parameters,
              std::span<const Region> regions) {
  Grid grid(kernel, module, parameters.data(), regions);
  // A stride with no factor in common with the count visits every cluster, out of order but repeatably.
  const int64_t clusters = kernel.blocks / kernel.cluster;
  int64_t stride = clusters * 5 / 8;
  while (std::gcd(stride, clusters) != 1) ++stride;
  for (int64_t step = 1; step <= clusters; ++step) grid.run_cluster(step * stride % clusters);
}

}  // namespace fusewright::simulator
