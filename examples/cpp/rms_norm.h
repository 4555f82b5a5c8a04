// The fusion that both examples run.
#pragma once

#include <fusewright/fusewright.h>

// Takes x, a weight for each column, and epsilon.
inline fusewright::Runner rms_norm() {
  fusewright::Definition definition;
  const auto x = definition.input(fusewright::ElementType::Float32, 2);
  const auto weight = definition.input(fusewright::ElementType::Float32, 1);
  const auto epsilon = definition.number_input();
  const auto mean_square = fusewright::reduce("mean", x * x, {-1}, /*keep_axes=*/true);
  definition.output(x * fusewright::elementwise("rsqrt", {mean_square + epsilon}) * weight);
  return fusewright::Runner(definition);
}
