// The records that a Fusion is made of. They are plain data, so a fusion can be printed, hashed and compared.
#pragma once

#include <span>
#include <string>

#include "ir/definition/value.h"
#include "ir/graph.h"

namespace fusewright {

// Each opcode with its operands. `x...` is a list, and `x?` may be Value::none(). The Fusion method of the
// same name records it and states its meaning; Binder::bind_<name> turns it into graph nodes.
// clang-format off
#define FUSEWRIGHT_PRIMITIVES(ROW)                                                            \
  ROW(Input,            input)             /* none */                                         \
  ROW(TrailingInput,    trailing_input)    /* none */                                         \
  ROW(Constant,         constant)          /* literal */                                      \
  ROW(Size,             size)              /* tensor */                                       \
  ROW(ExpectSizes,      expect_sizes)      /* tensor, sizes... */                             \
  ROW(Full,             full)              /* fill, sizes... */                               \
  ROW(Iota,             iota)              /* count */                                        \
  ROW(Random,           random)            /* seed, stream, sizes... */                       \
  ROW(Map,              map)               /* operands... */                                  \
  ROW(Cast,             cast)              /* value */                                        \
  ROW(Reinterpret,      reinterpret)       /* value */                                        \
  ROW(Reduce,           reduce)            /* tensor */                                       \
  ROW(Product,          product)           /* left, right */                                  \
  ROW(Scan,             scan)              /* tensor */                                       \
  ROW(Recurrence,       recurrence)        /* a, b, initial? */                               \
  ROW(Sort,             sort)              /* tensor, count? */                               \
  ROW(SegmentReduce,    segment_reduce)    /* values, splits */                               \
  ROW(SegmentBroadcast, segment_broadcast) /* rows, splits, count */                          \
  ROW(Expand,           expand)            /* tensor, sizes... */                             \
  ROW(Reshape,          reshape)           /* tensor, sizes... */                             \
  ROW(Permute,          permute)           /* tensor */                                       \
  ROW(Squeeze,          squeeze)           /* tensor */                                       \
  ROW(Unsqueeze,        unsqueeze)         /* tensor */                                       \
  ROW(Slice,            slice)             /* tensor, start?, stop?, step */                  \
  ROW(Windows,          windows)           /* tensor, size, step, dilation */                 \
  ROW(AsStrided,        as_strided)        /* flat, offset, sizes..., strides... */           \
  ROW(Cat,              cat)               /* tensors... */                                   \
  ROW(Pad,              pad)               /* tensor, fill, widths... */                      \
  ROW(SliceScatter,     slice_scatter)     /* base, start?, stop?, step, update */            \
  ROW(Gather,           gather)            /* source, sizes..., index tensors... */           \
  ROW(Scatter,          scatter)           /* base, updates, index tensors... */              \
  ROW(Check,            check)             /* tensor, condition */                            \
  ROW(Opaque,           opaque)            /* operands..., Value::none(), numbers... */       \
  ROW(OpaqueResult,     opaque_result)     /* call, sizes..., strides... */                   \
  ROW(Store,            store)             /* tensor, strides... (none: row-major) */         \
  ROW(WithStrides,      with_strides)      /* tensor, strides... */                           \
  ROW(KernelBoundary,   kernel_boundary)   /* tensor */                                       \
  ROW(StoreInto,        store_into)        /* input, tensor */                                \
  ROW(Output,           output)            /* value, strides... (none: as it is in memory) */ \
  ROW(OutputView,       output_view)       /* tensor; an Output of the result follows */
// clang-format on

enum class Opcode : uint8_t {
#define FUSEWRIGHT_ROW(id, name) id,
  FUSEWRIGHT_PRIMITIVES(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
};

// In the `axes` of a Gather or a Scatter: this axis is indexed by the next index tensor.
inline constexpr int kIndexTensor = -1;

// The arguments that are fixed at recording time. Most are named as in the Fusion method.
struct Attributes {
  std::optional<Op> op;  // what a Map applies, or what a Scan or a Scatter combines with
  std::optional<Reducer> reducer;
  std::optional<int> position;  // of an input, of a callee, or among several results
  Axes axes;                    // never counted from the end
  std::string text;             // a name or an error message
  bool keep_axes = false;
  bool reverse = false;
  bool last_tie = false;
  bool expanded_too = false;
  bool wrap = false;
  bool is_product = false;
  bool stable = false;
  bool operator==(const Attributes&) const = default;
};

struct Primitive {
  Opcode opcode;
  Values operands;
  Attributes attributes;
  // Fusion::record fills in the rest. The first three describe the result, as in Value.
  DType dtype = DType::Object;
  bool foldable = false;
  int rank = 0;
  int label = 0;        // the index of the user's operation that recorded it, which errors name
  bool needed = false;  // a scalar whose value binding must know, such as a size

  const Value& operator[](int position) const { return operands[position]; }
  std::span<const Value> operands_from(int first) const { return std::span(operands).subspan(first); }
  int axis() const { return attributes.axes[0]; }

  size_t hash() const;
  // For example: reduce(%0, reducer=sum, axes=[1]): float32 rank 1
  std::string str() const;
  bool operator==(const Primitive&) const = default;
};

// One list of operands made of several.
Values concatenated(Values first, const Values& second, const Values& third = {});

}  // namespace fusewright
