#include "codegen/lowering/scatters.h"

#include <map>

namespace fusewright {
namespace {

// A thread holds each update back until it has one for another target, so a run of equal targets, as in a
// sorted index, takes one atomic.
class AtomicWrites final : public AccessLowering {
 public:
  using AccessLowering::AccessLowering;

  void begin_writes(Block& block, const std::vector<InstructionId>& writes, Part part) override {
    for (const InstructionId id : writes) {
      const Instruction& own = domain.instructions[id];
      const AccessForm form = registers.form_of(id, part);
      const Expr array = var(registers.new_name("pending"));
      block += register_array(
          CType("PendingUpdate", {functor(own.op), own.dtype, vector_width(form.dim), form.alignment}), array,
          1, /*is_zeroed=*/true);
      pending_[id] = array[0];
    }
  }

  void finish_writes(Block& block, const std::vector<InstructionId>& writes) override {
    for (const InstructionId id : writes) block += call("flush_update", {pending_.at(id)});
  }

 private:
  Expr store_vector(InstructionId store, const AccessForm& form, Part part,
                    const Expr& vector) const override {
    return call("add_update", {pending_.at(store), global_address(store, form, part), vector});
  }

  std::map<InstructionId, Expr> pending_;
};

class BinnedWrites final : public AccessLowering {
 public:
  using AccessLowering::AccessLowering;

  void begin_writes(Block& block, const std::vector<InstructionId>& writes, Part /*part*/) override {
    for (const InstructionId id : writes) {
      const Instruction& own = domain.instructions[id];
      bins_[id] = var(registers.new_name("bins"));
      block += shared_array(own.dtype, bins_[id], bin_capacity(domain, own));
      block += call("clear_bins", {tile.threads(), bin_capacity(domain, own)}, {bins_[id], empty_bin(own)});
    }
    block += call("block_barrier");
  }

  void finish_writes(Block& block, const std::vector<InstructionId>& writes) override {
    block += call("block_barrier");
    for (const InstructionId id : writes) {
      const Instruction& own = domain.instructions[id];
      block += call("flush_bins", {functor(own.op), tile.threads(), bin_capacity(domain, own)},
                    {parameters.tensor(own.tensor), bins_.at(id), empty_bin(own)});
    }
  }

 private:
  // The identity; for a sum of floats that is -0, since adding +0 would change a -0.
  static Expr empty_bin(const Instruction& scatter) {
    const bool adds_floats = scatter.op == Op::Add && is_floating(scatter.dtype);
    return adds_floats ? literal(Scalar::real(-0.0), scatter.dtype) : identity(scatter);
  }

  Expr store_vector(InstructionId store, const AccessForm& form, Part part,
                    const Expr& vector) const override {
    return call("update_bins", {functor(domain.instructions[store].op)},
                {address(bins_.at(store), registers.index(form.offset, part)), vector});
  }

  std::map<InstructionId, Expr> bins_;
};

}  // namespace

std::unique_ptr<AccessLowering> make_atomic_writes(const LoweringContext& lowering) {
  return std::make_unique<AtomicWrites>(lowering);
}

std::unique_ptr<AccessLowering> make_binned_writes(const LoweringContext& lowering) {
  return std::make_unique<BinnedWrites>(lowering);
}

}  // namespace fusewright
