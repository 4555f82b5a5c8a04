#include "runtime/evaluator/expressions.h"

#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

namespace fusewright::evaluator {
namespace {

// For |x| <= 1/2, by Newton's method: the normal quantile would lose a small x in 1/2 + x/2.
double central_erfinv(double x) {
  constexpr double kSlopeAtZero = 2 * std::numbers::inv_sqrtpi;
  double root = x / kSlopeAtZero;
  if (x == 0) return root;
  for (int step = 0; step < 5; ++step) root -= (std::erf(root) - x) / (kSlopeAtZero * std::exp(-root * root));
  return root;
}

// For x <= 1/2.
double tail_erfcinv(double x) {
  if (x == 0) return HUGE_VAL;
  if (std::isnan(x) || x < 0) return std::nan("");
  const double probability = std::max(x / 2, std::numeric_limits<double>::denorm_min());
  return -Eigen::numext::ndtri(probability) / std::numbers::sqrt2;
}

}  // namespace

double RealExpressions::erfinv(double x) {
  return std::abs(x) <= 0.5 ? central_erfinv(x) : std::copysign(tail_erfcinv(1 - std::abs(x)), x);
}

double RealExpressions::erfcinv(double x) { return x < 0.5 ? tail_erfcinv(x) : erfinv(1 - x); }

// Unlike std::lgamma, it writes to no global.
double RealExpressions::lgamma(double x) { return Eigen::numext::lgamma(x); }

double RealExpressions::nextafter(double a, double b) const {
  if (type == DType::Float64) return std::nextafter(a, b);
  return std::nextafter(static_cast<float>(a), static_cast<float>(b));
}

double RealExpressions::logaddexp(double a, double b) {
  if (a == b && std::isinf(a)) return a;
  return max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

double RealExpressions::fma(double a, double b, double c) const {
  if (type == DType::Float64 || precision == Precision::Wide) return std::fma(a, b, c);
  return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
}

}  // namespace fusewright::evaluator
