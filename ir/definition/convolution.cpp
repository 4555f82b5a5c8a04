#include "ir/definition/convolution.h"

#include <numeric>
#include <ranges>

namespace fusewright::composites {
namespace {

constexpr int kLeadingAxes = 2;  // the batch and the channels
constexpr int kMaxPositionAxes = 3;

Axes axes_between(int first, int end) {
  Axes axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

// The windows along one axis of positions.
struct AxisWindows {
  int axis = 0;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  Value length = 0;  // of the input
  Value taps = 0;
};

// Records the parts that the three operations share. Terms are [batch, channels, positions..., taps...].
class Convolution {
 public:
  Convolution(Fusion& fusion, const Values& input_sizes, const Values& weight_sizes, const Sliding& sliding)
      : f_(fusion),
        rank_(length(input_sizes)),
        input_sizes_(input_sizes),
        multiplies_padding_(sliding.multiplies_padding) {
    if (rank_ <= kLeadingAxes || rank_ > kLeadingAxes + kMaxPositionAxes)
      f_.reject(ErrorKind::Value, "the input must have rank 3, 4 or 5, but has rank ", rank_);
    if (length(weight_sizes) != rank_)
      f_.reject(ErrorKind::Value, "weight must have rank ", rank_, ", but has rank ", weight_sizes.size());
    for (int axis = kLeadingAxes; axis < rank_; ++axis) {
      axes_.push_back(
          {axis, setting(sliding.stride, axis, 1, "stride"), setting(sliding.padding, axis, 0, "padding"),
           setting(sliding.dilation, axis, 1, "dilation"), input_sizes[axis], weight_sizes[axis]});
    }
    multiplier_ = f_.map(Op::FloorDiv, {weight_sizes[0], f_.map(Op::Max, {input_sizes[1], 1})});
    filters_ = f_.map(Op::Mul, {input_sizes[1], multiplier_});
  }

  Value forward(const Value& x, const Value& weight, const std::optional<Value>& bias) {
    const Value taps = f_.unsqueeze(filters_of(weight, x.dtype), axes_between(1, rank_ - 1));
    const Value terms = f_.map(Op::Mul, {windows_of(widened(x, x.dtype, "arg")), taps});
    Value total = f_.reduce(Reducer::Sum, without_padding(terms), tap_axes(), false);
    if (bias) {
      const Value wide = widened(*bias, x.dtype, "bias");
      f_.expect_sizes(wide, {filters_}, "bias");
      total = f_.map(Op::Add, {total, f_.unsqueeze(wide, axes_between(1, rank_ - 1))});
    }
    return f_.cast(total, x.dtype);
  }

  Value weight_gradient(const Value& gradient, const Value& x) {
    const Value shares = f_.unsqueeze(shares_of(gradient), tap_axes());
    const Value terms = f_.map(Op::Mul, {windows_of(widened(x, gradient.dtype, "arg")), shares});
    Axes summed = axes_between(1, rank_);
    summed[0] = 0;
    return f_.cast(f_.unsqueeze(f_.reduce(Reducer::Sum, without_padding(terms), summed, false), {1}),
                   gradient.dtype);
  }

  // Each element gathers from the windows that may cover it. A term is left out, not multiplied by zero, if
  // there is no such window, or if the element lies between that window's taps.
  Value input_gradient(const Value& gradient, const Value& weight) {
    Value shares = shares_of(gradient);
    Value taps = f_.unsqueeze(filters_of(weight, gradient.dtype), {0});
    for (const AxisWindows& w : axes_) {
      shares = padded_windows(shares, w.axis, w, 0.0);
      taps = padded_taps(taps, w.axis, w, 0.0);
    }
    for (const AxisWindows& w : axes_) {
      shares = covering_windows(shares, w.axis, w);
      taps = covering_taps(taps, w.axis, w);
    }
    Value terms = f_.map(Op::Mul, {by_channel(shares), by_channel(taps)});
    for (const AxisWindows& w : std::views::reverse(axes_)) {
      const Value is_window = padded_windows(all_true(window_count(w)), 0, w, false);
      terms = masked(terms, w.axis + 1, covering_windows(is_window, 0, w));
      if (w.stride > 1)
        terms = masked(terms, w.axis + 1, covering_taps(padded_taps(all_true(w.taps), 0, w, false), 0, w));
    }
    Axes summed = axes_between(rank_, terms.rank);
    summed[0] = kLeadingAxes;
    return f_.cast(f_.reduce(Reducer::Sum, terms, summed, false), gradient.dtype);
  }

 private:
  int64_t setting(const Shape& numbers, int axis, int64_t least, std::string_view name) const {
    if (length(numbers) != 1 && length(numbers) != rank_ - kLeadingAxes) {
      f_.reject(ErrorKind::Value, name, " must have one number, or one for each of the ",
                rank_ - kLeadingAxes, " axes of positions, but has ", numbers.size());
    }
    const int64_t number = numbers[length(numbers) == 1 ? 0 : axis - kLeadingAxes];
    if (number < least || number > INT32_MAX)
      f_.reject(ErrorKind::Value, name, " must be from ", least, " to ", INT32_MAX, ", but is ", number);
    return number;
  }

  Value add(const Value& a, const Value& b) { return f_.map(Op::Add, {a, b}); }
  Value subtract(const Value& a, const Value& b) { return f_.map(Op::Sub, {a, b}); }
  Value multiply(const Value& a, const Value& b) { return f_.map(Op::Mul, {a, b}); }
  // How many of 0, stride, 2 * stride, ... are at most `last`.
  Value starts_until(const Value& last, const AxisWindows& w) {
    return add(f_.map(Op::FloorDiv, {last, w.stride}), 1);
  }
  Value last_tap(const AxisWindows& w) { return multiply(subtract(w.taps, 1), w.dilation); }
  Value window_count(const AxisWindows& w) {
    return starts_until(subtract(add(w.length, 2 * w.padding - 1), last_tap(w)), w);
  }
  Axes tap_axes() const { return axes_between(rank_, rank_ + length(axes_)); }

  Value widened(const Value& tensor, DType type, std::string_view argument) {
    f_.check_tensor(tensor, argument);
    if (!is_floating(tensor.dtype) || tensor.dtype != type) {
      f_.reject(ErrorKind::Type, argument, " must ", is_floating(type) ? "have dtype " : "be floating",
                is_floating(type) ? name_of(type) : "", ", but has dtype ", name_of(tensor.dtype));
    }
    return f_.cast(tensor, compute_type(type));
  }

  // Gives [filters, taps...].
  Value filters_of(const Value& weight, DType type) {
    Values sizes(rank_, -1);
    sizes[0] = filters_;
    sizes[1] = 1;
    f_.expect_sizes(weight, sizes, "weight");
    return f_.squeeze(widened(weight, type, "weight"), {1});
  }

  Value shares_of(const Value& gradient) {
    Values sizes = {input_sizes_[0], filters_};
    for (const AxisWindows& w : axes_) sizes.push_back(window_count(w));
    f_.expect_sizes(gradient, sizes, "the gradient");
    return widened(gradient, gradient.dtype, "the gradient");
  }

  Value padded(const Value& x, int axis, const Value& before, const Value& after, const Value& fill) {
    Values widths(static_cast<size_t>(2 * (x.rank - 1 - axis)), 0);
    widths.insert(widths.end(), {before, after});
    return f_.pad(x, widths, fill);
  }

  // Makes one axis of `axis` and the next.
  Value merged(const Value& x, int axis) {
    Values sizes = f_.sizes(x);
    sizes[axis] = multiply(sizes[axis], sizes[axis + 1]);
    sizes.erase(sizes.begin() + axis + 1);
    return f_.reshape(x, sizes);
  }

  // Makes two axes of the filters: the input's channels, and each one's own filters.
  Value by_channel(const Value& x) {
    Values sizes = f_.sizes(x);
    sizes[1] = input_sizes_[1];
    sizes.insert(sizes.begin() + kLeadingAxes, multiplier_);
    return f_.reshape(x, sizes);
  }

  // Adds an axis at this position, along which nothing varies.
  Value repeated(const Value& x, int axis, const Value& count) {
    Values sizes(x.rank + 1, -1);
    sizes[axis] = count;
    return f_.expand(f_.unsqueeze(x, {axis}), sizes);
  }

  // All padding comes before the windows, so that those are one view.
  Value windows_of(Value x) {
    x = merged(repeated(x, kLeadingAxes, multiplier_), 1);
    for (const AxisWindows& w : axes_) x = padded(x, w.axis, w.padding, w.padding, 0.0);
    for (const AxisWindows& w : axes_) x = f_.windows(x, w.axis, w.taps, w.stride, w.dilation);
    return x;
  }

  Value all_true(const Value& count) { return f_.full({count}, true, DType::Bool); }

  // The mask is [positions, taps], of the positions at this axis of the terms.
  Value masked(const Value& terms, int axis, const Value& mask) {
    Axes others = axes_between(0, terms.rank);
    std::erase_if(others, [&](int other) { return other == axis || other == axis + length(axes_); });
    return f_.map(Op::Where, {f_.unsqueeze(mask, others), terms, 0.0});
  }

  Value without_padding(Value terms) {
    for (const AxisWindows& w : std::views::reverse(axes_)) {
      if (multiplies_padding_ || w.padding == 0) continue;
      const Value is_inside = padded(all_true(w.length), 0, w.padding, w.padding, false);
      terms = masked(terms, w.axis, f_.windows(is_inside, 0, w.taps, w.stride, w.dilation));
    }
    return terms;
  }

  // For the input's gradient. The element at q * stride + r of the padded input is covered by window q and
  // the few before it, `gap` apart. In those it lies at r, r + stride, and so on. Without a stride the gap is
  // the dilation, so that each such place is a tap.
  static int64_t gap(const AxisWindows& w) { return w.stride == 1 ? w.dilation : 1; }
  Value overlap(const AxisWindows& w) { return w.stride == 1 ? w.taps : starts_until(last_tap(w), w); }
  Value quotients(const AxisWindows& w) { return starts_until(add(w.length, w.padding - 1), w); }
  Value unpadded(const Value& x, int axis, const AxisWindows& w) {
    return f_.slice(merged(x, axis), axis, w.padding, add(w.length, w.padding));
  }

  Value padded_windows(const Value& x, int axis, const AxisWindows& w, const Value& fill) {
    return padded(x, axis, multiply(subtract(overlap(w), 1), gap(w)), subtract(quotients(w), window_count(w)),
                  fill);
  }

  Value covering_windows(const Value& x, int axis, const AxisWindows& w) {
    return unpadded(repeated(f_.windows(x, axis, overlap(w), 1, gap(w)), axis + 1, w.stride), axis, w);
  }

  Value padded_taps(const Value& x, int axis, const AxisWindows& w, const Value& fill) {
    if (w.stride == 1) return x;
    const Value dilated =
        merged(padded(f_.unsqueeze(x, {axis + 1}), axis + 1, 0, w.dilation - 1, fill), axis);
    return padded(dilated, axis, 0, subtract(multiply(overlap(w), w.stride), f_.size(dilated, axis)), fill);
  }

  Value covering_taps(const Value& x, int axis, const AxisWindows& w) {
    const Value by_remainder = f_.flip(f_.windows(x, axis, overlap(w), 1, w.stride), {-1});
    return unpadded(repeated(by_remainder, axis, quotients(w)), axis, w);
  }

  Fusion& f_;
  int rank_;
  Values input_sizes_;
  bool multiplies_padding_;
  std::vector<AxisWindows> axes_;
  Value multiplier_ = 1;
  Value filters_ = 1;  // the channels of the result
};

Values sizes_of(Fusion& fusion, const Value& tensor, std::string_view argument) {
  fusion.check_tensor(tensor, argument);
  return fusion.sizes(tensor);
}

}  // namespace

Value depthwise_conv(Fusion& fusion, const Value& x, const Value& weight, const std::optional<Value>& bias,
                     const Sliding& sliding) {
  const Fusion::Scope scope(fusion, "depthwise_conv");
  const Values sizes = sizes_of(fusion, x, "arg");
  return Convolution(fusion, sizes, sizes_of(fusion, weight, "weight"), sliding).forward(x, weight, bias);
}

Value depthwise_conv_input_gradient(Fusion& fusion, const Value& gradient, const Value& weight,
                                    const Values& sizes, const Sliding& sliding) {
  const Fusion::Scope scope(fusion, "depthwise_conv_input_gradient");
  return Convolution(fusion, sizes, sizes_of(fusion, weight, "weight"), sliding)
      .input_gradient(gradient, weight);
}

Value depthwise_conv_weight_gradient(Fusion& fusion, const Value& gradient, const Value& x,
                                     const Values& sizes, const Sliding& sliding) {
  const Fusion::Scope scope(fusion, "depthwise_conv_weight_gradient");
  const Value result =
      Convolution(fusion, sizes_of(fusion, x, "arg"), sizes, sliding).weight_gradient(gradient, x);
  fusion.expect_sizes(result, sizes, "weight");
  return result;
}

}  // namespace fusewright::composites
