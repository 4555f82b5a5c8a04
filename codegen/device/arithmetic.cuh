// The operations of ir/ops.h that also take integers.

// @helper wrapping
// The value in a type whose overflow is defined.
DEVICE u32 wrapping(int x) { return x; }
DEVICE u32 wrapping(u32 x) { return x; }
DEVICE u64 wrapping(i64 x) { return x; }
DEVICE u64 wrapping(u64 x) { return x; }
DEVICE float wrapping(float x) { return x; }
DEVICE double wrapping(double x) { return x; }

// @helper op_copy
template <class T>
DEVICE T op_copy(T x) {
  return x;
}

// @helper op_where
template <class T>
DEVICE T op_where(bool condition, T a, T b) {
  return condition ? a : b;
}

// @helper op_eq
template <class T>
DEVICE bool op_eq(T a, T b) {
  return a == b;
}

// @helper op_ne
template <class T>
DEVICE bool op_ne(T a, T b) {
  return a != b;
}

// @helper op_lt
template <class T>
DEVICE bool op_lt(T a, T b) {
  return a < b;
}

// @helper op_le
template <class T>
DEVICE bool op_le(T a, T b) {
  return a <= b;
}

// @helper op_gt
template <class T>
DEVICE bool op_gt(T a, T b) {
  return a > b;
}

// @helper op_ge
template <class T>
DEVICE bool op_ge(T a, T b) {
  return a >= b;
}

// @helper op_signbit
template <class T>
DEVICE bool op_signbit(T x) {
  return kIsSigned<T> && i64(x) < 0;
}
DEVICE bool op_signbit(float x) { return reinterpret<int>(x) < 0; }
DEVICE bool op_signbit(double x) { return reinterpret<i64>(x) < 0; }

// @helper op_neg
template <class T>
DEVICE T op_neg(T x) {
  return T(-wrapping(x));
}

// @helper op_abs
template <class T>
DEVICE T op_abs(T x) {
  return op_signbit(x) ? op_neg(x) : x;
}
DEVICE float op_abs(float x) { return fabsf(x); }
DEVICE double op_abs(double x) { return fabs(x); }

// @helper op_add
template <class T>
DEVICE T op_add(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}

// @helper op_sub
template <class T>
DEVICE T op_sub(T a, T b) {
  return T(wrapping(a) - wrapping(b));
}

// @helper op_mul
template <class T>
DEVICE T op_mul(T a, T b) {
  return T(wrapping(a) * wrapping(b));
}

// @helper op_min
template <class T>
DEVICE T op_min(T a, T b) {
  if constexpr (kIsFloat<T>) {
    if (a == b) return op_signbit(a) ? a : b;
    if (a != a) return a;
  }
  return a < b ? a : b;
}
#if __CUDA_ARCH__ >= 800
DEVICE float op_min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// @helper op_max
template <class T>
DEVICE T op_max(T a, T b) {
  if constexpr (kIsFloat<T>) {
    if (a == b) return op_signbit(a) ? b : a;
    if (a != a) return a;
  }
  return a > b ? a : b;
}
#if __CUDA_ARCH__ >= 800
DEVICE float op_max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// @helper clamp_magnitude
// Clamps to [-bound, bound], for a positive bound.
DEVICE float clamp_magnitude(float x, float bound) {
#if __CUDA_ARCH__ >= 860
  asm("min.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
#else
  return op_max(op_min(x, bound), -bound);
#endif
}

// @helper op_div
template <class T>
DEVICE T op_div(T a, T b) {
  return b == 0 ? T(0) : kIsSigned<T> && b == T(-1) ? op_neg(a) : T(a / b);
}
DEVICE float op_div(float a, float b) { return a / b; }
DEVICE double op_div(double a, double b) { return a / b; }

// @helper op_fmod
template <class T>
DEVICE T op_fmod(T a, T b) {
  return b == 0 || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}
DEVICE float op_fmod(float a, float b) { return fmodf(a, b); }
DEVICE double op_fmod(double a, double b) { return fmod(a, b); }

// @helper op_remainder
template <class T>
DEVICE T op_remainder(T a, T b) {
  const T rest = op_fmod(a, b);
  return rest != 0 && op_signbit(rest) != op_signbit(b) ? T(rest + b) : rest;
}

// @helper op_floor_div
template <class T>
DEVICE T op_floor_div(T a, T b) {
  const T rest = op_fmod(a, b);
  const T excess = rest != 0 && op_signbit(rest) != op_signbit(b);
  if constexpr (kIsFloat<T>) {
    // floor(a / b) would be one too high where the division rounds up to a whole number.
    if (b == 0) return a / b;
    const T ratio = (a - rest) / b - excess, whole = op_floor(ratio);
    if (ratio == 0) return op_copysign(T(0), a / b);
    return ratio - whole > T(0.5) ? whole + 1 : whole;
  } else {
    return T(op_div(a, b) - excess);
  }
}

// @helper op_pow
template <class T>
DEVICE T op_pow(T base, T exponent) {
  if (op_signbit(exponent)) return op_abs(base) != 1 ? T(0) : exponent & 1 ? base : T(1);
  T power = 1;
  for (; exponent != 0; exponent >>= 1, base = op_mul(base, base)) {
    if (exponent & 1) power = op_mul(power, base);
  }
  return power;
}
DEVICE float op_pow(float base, float exponent) { return powf(base, exponent); }
DEVICE double op_pow(double base, double exponent) { return pow(base, exponent); }

// @helper op_gcd
template <class T>
DEVICE T op_gcd(T a, T b) {
  auto divisor = op_signbit(a) ? -wrapping(a) : wrapping(a);
  auto rest = op_signbit(b) ? -wrapping(b) : wrapping(b);
  while (rest != 0) {
    const auto next = divisor % rest;
    divisor = rest;
    rest = next;
  }
  return T(divisor);
}

// @helper op_bit_not
template <class T>
DEVICE T op_bit_not(T x) {
  return T(~x);
}
DEVICE bool op_bit_not(bool x) { return !x; }

// @helper op_bit_and
template <class T>
DEVICE T op_bit_and(T a, T b) {
  return T(a & b);
}

// @helper op_bit_or
template <class T>
DEVICE T op_bit_or(T a, T b) {
  return T(a | b);
}

// @helper op_bit_xor
template <class T>
DEVICE T op_bit_xor(T a, T b) {
  return T(a ^ b);
}

// @helper op_shift_left
template <class T>
DEVICE T op_shift_left(T x, T count) {
  return wrapping(count) < 8 * sizeof(T) ? T(wrapping(x) << count) : T(0);
}

// @helper op_shift_right
template <class T>
DEVICE T op_shift_right(T x, T count) {
  return wrapping(count) < 8 * sizeof(T) ? T(x >> count) : T(op_signbit(x) ? -1 : 0);
}

// @helper op_shift_right_logical
template <class T>
DEVICE T op_shift_right_logical(T x, T count) {
  constexpr u64 kOwnBits = ~0ull >> (64 - 8 * sizeof(T));
  return wrapping(count) < 8 * sizeof(T) ? T((wrapping(x) & kOwnBits) >> count) : T(0);
}

// @helper Add
struct Add {
  template <class T>
  static DEVICE T apply(T a, T b) {
    return op_add(a, b);
  }
};

// @helper Mul
struct Mul {
  template <class T>
  static DEVICE T apply(T a, T b) {
    return op_mul(a, b);
  }
};

// @helper Min
struct Min {
  template <class T>
  static DEVICE T apply(T a, T b) {
    return op_min(a, b);
  }
};

// @helper Max
struct Max {
  template <class T>
  static DEVICE T apply(T a, T b) {
    return op_max(a, b);
  }
};

// @helper LogAddExp
struct LogAddExp {
  template <class T>
  static DEVICE T apply(T a, T b) {
    return op_logaddexp(a, b);
  }
};
