// Complex arithmetic, as formulas on real nodes. Branch cuts follow the sign of zero, as in C99.
#pragma once

#include <functional>
#include <vector>

#include "ir/passes/formula.h"

namespace fusewright::formula {

struct Complex {
  Real re, im;
};

// Whether the operation is defined on complex numbers.
bool has_complex_formula(Op op);
// Any such operation but Where. A result that is real, or a bool, is in `re`.
Complex complex_map(Op op, const std::vector<Complex>& operands);
// A product or a cumulative product. `combine` reduces or scans a node by Add or Mul.
Complex complex_product(const Complex& z, const std::function<Real(Op, const Real&)>& combine);

}  // namespace fusewright::formula
