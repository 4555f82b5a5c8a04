// The primitives of reductions and scans. Sums and products of floats are kept in float64. A sum of float64
// also keeps what rounding has lost, so that its error does not grow with the number of terms.
#include <limits>

#include "runtime/cpu/primitives/loops.h"

namespace fusewright::cpu {
namespace {

// A sum of so few terms is kept in their own type.
constexpr int64_t kFewTerms = 8;

// A block of totals is their values, and then, if they are compensated, as many losses.
template <class T, Op Combine, bool IsShort>
struct Totals {
  static constexpr bool kIsExtreme = Combine == Op::Min || Combine == Op::Max;
  static constexpr bool kCompensates = std::is_same_v<T, double> && Combine == Op::Add && !IsShort;
  using Total = std::conditional_t<std::is_floating_point_v<T> && !kIsExtreme && !IsShort, double, T>;
  using Limits = std::numeric_limits<Total>;

  static constexpr Total identity() {
    if (Combine == Op::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    if (Combine == Op::Max || Combine == Op::LogAddExp)
      return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    return Combine == Op::Mul ? 1 : 0;
  }

  static void take(Total& total, Total& lost, Total term) {
    if constexpr (kCompensates) {
      const Total sum = total + term;
      const Total taken = sum - total;
      lost += (total - (sum - taken)) + (term - taken);
      total = sum;
    } else if constexpr (Combine == Op::LogAddExp) {
      const Total rise = total == term ? std::log(2.0) : std::log1p(std::exp(-std::abs(total - term)));
      total = combined<Op::Max>(total, term) + rise;
    } else {
      total = combined<Combine>(total, term);
    }
  }

  // Once a total is infinite, its loss is NaN.
  static T value(Total total, const Total& lost) {
    if constexpr (kCompensates) return total + (std::abs(lost) < Limits::infinity() ? lost : 0);
    return static_cast<T>(total);
  }

  static void reset(Total* totals, Total* losses, int64_t count) {
    for (int64_t i = 0; i < count; ++i) totals[i] = identity();
    if constexpr (kCompensates) std::fill_n(losses, count, 0);
  }

  static void add_row(Total* __restrict totals, Total* __restrict losses, const std::byte* __restrict terms,
                      int64_t count) {
    for (int64_t i = 0; i < count; ++i) take(totals[i], losses[i], read<T>(terms, i));
  }

  // No __restrict: one call's totals are the next call's others, and GCC 12 reorders them once both are
  // inlined.
  static void merge_row(Total* totals, Total* losses, const Total* others, const Total* their_losses,
                        int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      take(totals[i], losses[i], others[i]);
      if constexpr (kCompensates) losses[i] += their_losses[i];
    }
  }

  static Total* totals_in(std::byte* block) { return reinterpret_cast<Total*>(block); }

  static void start(const Arguments& arguments) {
    const int64_t count = arguments.outer * arguments.inner;
    reset(totals_in(arguments.result), totals_in(arguments.result) + count, count);
  }

  static void add_in_order(const Arguments& arguments) {
    const auto [result, operands, outer, reduced, inner, start] = arguments;
    for (int64_t row = 0; row < outer; ++row) {
      Total* const totals = totals_in(operands[0]) + row * inner;
      if (inner == 1) {  // in locals, which stay in the processor's registers
        Total total = *totals;
        Total lost = kCompensates ? totals[outer] : 0;
        for (int64_t k = 0; k < reduced; ++k) take(total, lost, read<T>(operands[1], row * reduced + k));
        *totals = total;
        if (kCompensates) totals[outer] = lost;
        continue;
      }
      for (int64_t step = row * reduced; step < (row + 1) * reduced; ++step)
        add_row(totals, totals + outer * inner, operands[1] + step * inner * sizeof(T), inner);
    }
  }

  // Deals each row's terms out to partial totals, whose number is the same on every processor.
  template <int Lanes>
  static void add_in_lanes(const Arguments& arguments) {
    const auto [result, operands, outer, reduced, inner, start] = arguments;
    for (int64_t row = 0; row < outer; ++row) {
      alignas(64) std::array<Total, 2 * Lanes> memory;
      Total* const lanes = memory.data();
      Total* const losses = lanes + Lanes;
      reset(lanes, losses, Lanes);
      const std::byte* terms = operands[1] + row * reduced * sizeof(T);
      for (int64_t k = 0; k < reduced / Lanes; ++k, terms += Lanes * sizeof(T))
        add_row(lanes, losses, terms, Lanes);
      add_row(lanes, losses, terms, reduced % Lanes);
#pragma GCC unroll 8
      for (int half = Lanes / 2; half > 0; half /= 2)
        merge_row(lanes, losses, lanes + half, losses + half, half);
      Total* const total = totals_in(operands[0]) + row;
      merge_row(total, total + outer, lanes, losses, 1);
    }
  }

  static void merge(const Arguments& arguments) {
    const int64_t count = arguments.outer * arguments.inner;
    Total* const totals = totals_in(arguments.operands[0]);
    const Total* const others = totals_in(arguments.operands[1]);
    merge_row(totals, totals + count, others, others + count, count);
  }

  static void finish(const Arguments& arguments) {
    const int64_t count = arguments.outer * arguments.inner;
    const Total* const totals = totals_in(arguments.operands[0]);
    std::byte* const result = arguments.result;
    for (int64_t i = 0; i < count; ++i) write(result, i, value(totals[i], totals[count + i]));
  }

  template <bool Reverse>
  static void scan(const Arguments& arguments) {
    const auto [result, operands, outer, reduced, inner, start] = arguments;
    const auto step = [result = result, operands = operands](Total& total, Total& lost, int64_t at) {
      if constexpr (Combine == Op::Fma) {
        total = std::fma(Total{read<T>(operands[1], at)}, total, Total{read<T>(operands[2], at)});
      } else {
        take(total, lost, read<T>(operands[1], at));
      }
      write(result, at, value(total, lost));
    };
    for (int64_t row = 0; row < outer; ++row) {
      Total* const totals = totals_in(operands[0]) + row * inner;
      Total* const losses = totals + outer * inner;
      const int64_t first = Reverse ? (row + 1) * reduced - 1 : row * reduced;
      if (inner == 1) {  // in locals, which stay in the processor's registers
        Total total = *totals;
        Total lost = kCompensates ? *losses : 0;
        for (int64_t k = 0; k < reduced; ++k) step(total, lost, Reverse ? first - k : first + k);
        *totals = total;
        if (kCompensates) *losses = lost;
        continue;
      }
      for (int64_t k = 0; k < reduced; ++k) {
        for (int64_t i = 0; i < inner; ++i)
          step(totals[i], losses[i], (Reverse ? first - k : first + k) * inner + i);
      }
    }
  }
};

using Loop = void (*)(const Arguments&);

// Terms that are adjacent in the block fill a vector only if they are dealt out to lanes.
Primitive by_shape(Loop in_order, Loop in_few_lanes, Loop in_many_lanes) {
  return [=](const Arguments& arguments) {
    if (arguments.inner > 1 || arguments.reduced < 32) return in_order(arguments);
    (arguments.reduced < 512 ? in_few_lanes : in_many_lanes)(arguments);
  };
}

template <class T, Op Combine, bool IsShort = false>
Accumulator accumulator_for(bool in_order, bool reverse) {
  using Loops = Totals<T, Combine, IsShort>;
  constexpr int kWidest = Combine == Op::Mul ? 16 : kWidestFor<T>;
  Accumulator result = {.width = sizeof(typename Loops::Total) * (Loops::kCompensates ? 2 : 1),
                        .start = vectorized<Loops::start, std::is_floating_point_v<T> ? kWidest : 16>()};
  if constexpr (Combine == Op::Fma) {
    result.scan = reverse ? vectorized<Loops::template scan<true>, 32>()
                          : vectorized<Loops::template scan<false>, 32>();
  } else {
    result.scan = Loops::template scan<false>;
  }
  if constexpr (Combine != Op::Fma && Combine != Op::LogAddExp) {
    const Loop ordered = vectorized<Loops::add_in_order, kWidest>();
    result.add = ordered;
    if constexpr (!IsShort) {
      const Loop many = vectorized<Loops::template add_in_lanes<64>, kWidest>();
      const Loop few =
          vectorized<Loops::template add_in_lanes<16>, std::is_floating_point_v<T> ? kWidest : 16>();
      if (!in_order) result.add = by_shape(ordered, few, many);
    }
    result.merge = Loops::merge;
    if constexpr (Loops::kCompensates || !std::is_same_v<typename Loops::Total, T>)
      result.finish = vectorized<Loops::finish, kWidest>();
  }
  return result;
}

}  // namespace

Accumulator accumulator(Op combine, DType type, int64_t terms, bool in_order, bool reverse) {
  return with_number(type, [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      if (combine == Op::Add && terms <= kFewTerms)
        return accumulator_for<T, Op::Add, true>(in_order, reverse);
      if (combine == Op::Fma) return accumulator_for<T, Op::Fma>(in_order, reverse);
      if (combine == Op::LogAddExp) return accumulator_for<T, Op::LogAddExp>(in_order, reverse);
    }
    return with_combine(on_bytes(combine, type),
                        [&](auto op) { return accumulator_for<T, op()>(in_order, reverse); });
  });
}

}  // namespace fusewright::cpu
