#include "runtime/simulator/inverse_erf.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace fusewright::simulator {
namespace {

// Newton's method doubles the digits with each step, and both starts have at least one.
constexpr int kSteps = 6;

long double slope_of_erf(long double x) {
  return 2 * std::numbers::inv_sqrtpi_v<long double> * std::exp(-x * x);
}

// Solves erf(x) = y for |y| <= 1/2.
double near_zero(double y) {
  if (y == 0) return y;
  long double x = y / slope_of_erf(0);
  for (int step = 0; step < kSteps; ++step) x -= (std::erf(x) - y) / slope_of_erf(x);
  return static_cast<double>(x);
}

// Solves log(erfc(x)) = log(y) for y <= 1/2. The left side is concave, so steps from above never overshoot.
double in_tail(double y) {
  if (y == 0) return std::numeric_limits<double>::infinity();
  long double x = std::sqrt(-std::log(y));
  for (int step = 0; step < kSteps; ++step) {
    const long double tail = std::erfc(x);
    x += std::log(tail / y) * tail / slope_of_erf(x);
  }
  return static_cast<double>(x);
}

}  // namespace

double inverse_erf(double y) {
  return std::abs(y) <= 0.5 ? near_zero(y) : std::copysign(in_tail(1 - std::abs(y)), y);
}

double inverse_erfc(double y) { return y <= 0.5 ? in_tail(y) : inverse_erf(1 - y); }

}  // namespace fusewright::simulator
