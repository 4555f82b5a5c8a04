// Chains of two products on tensor cores (scheduler/tensor_cores/chains.h). The lanes of group g have the
// scores and the running results of column g, in each tile of columns.

// @helper split_weights
// Writes each weight times `scale` as the sum of two 16-bit floats, which together have twice the digits. The
// first is a little too small, so that both are positive, and an infinite value stays infinite.
template <class T, int Terms>
DEVICE void split_weights(u32 (&high)[Terms / 2], u32 (&low)[Terms / 2], const float (&weights)[Terms],
                          float scale) {
  constexpr float kShrink = kIsBFloat16<T> ? 1 - 0x1p-7f : 1 - 0x1p-10f;
  UNROLL for (int k = 0; k < Terms / 2; ++k) {
    const float a = weights[2 * k] * scale, b = weights[2 * k + 1] * scale;
    high[k] = Format<T>::encode(a * kShrink, b * kShrink);
    // The rest of an infinite weight is NaN, which fminf drops.
    low[k] = Format<T>::encode(fminf(a - Format<T>::decode(high[k], 0), a),
                               fminf(b - Format<T>::decode(high[k], 1), b));
  }
}

// @helper scale_columns
// Multiplies each column of a warp's sums by the factor that its group has.
template <int RowTiles, int ColumnTiles>
DEVICE void scale_columns(float (&sums)[RowTiles][ColumnTiles][4], const float (&factors)[ColumnTiles]) {
  UNROLL for (int k = 0; k < 2 * ColumnTiles; ++k) {
    const float factor = shuffle(factors[k / 2], (threadIdx.x % 4 * 2 + k % 2) * 4);
    UNROLL for (int own = 0; own < 2 * RowTiles; ++own) sums[own / 2][k / 2][own % 2 * 2 + k % 2] *= factor;
  }
}

// @helper published_row
// Where `publish_sums<1>` puts a row, if fragments have `Adjacent` rows. That order has no bank conflicts.
template <int Adjacent>
DEVICE int published_row(u32 row) {
  return (row / (8 * Adjacent) * Adjacent + row % Adjacent) * 8 + row / Adjacent % 8;
}
