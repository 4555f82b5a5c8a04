// Complex numbers as memory holds them. Kernels only pack and unpack them, and compute on the parts.

// @helper Complex c64 c128
template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};
using c64 = Complex<float>;
using c128 = Complex<double>;

// @helper op_real_part
template <class T>
DEVICE T op_real_part(Complex<T> z) {
  return z.re;
}

// @helper op_imag_part
template <class T>
DEVICE T op_imag_part(Complex<T> z) {
  return z.im;
}

// @helper op_make_complex
template <class T>
DEVICE Complex<T> op_make_complex(T re, T im) {
  return {re, im};
}
