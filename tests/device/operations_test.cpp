#include "tests/device/operations.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "runtime/evaluator/evaluator.h"
#include "tests/support/test_host.h"

namespace fusewright {
namespace {

constexpr int kSamples = 32;
constexpr int kPairs = kSamples * kSamples;

std::vector<Scalar> samples_of(DType type) {
  std::vector<Scalar> samples;
  if (is_floating(type)) {
    const double tiny = type == DType::Float32 ? 1e-42 : 1e-310;
    for (const double value : {0.0, tiny, 1e-20, 0.1, 0.5, 0.999, 1.0, 1.5, 2.0, 2.5, 7.25, 300.7, 0x1p31,
                               0x1p63, 1e38, HUGE_VAL}) {
      samples.insert(samples.end(), {Scalar::real(value), Scalar::real(-value)});
    }
    samples[5] = Scalar::real(std::numeric_limits<double>::quiet_NaN());
  } else {
    for (const int64_t value : {1, 2, 3, 7, 8, 12, 15, 16, 31, 32, 63, 64, 100, 123456789}) {
      samples.insert(samples.end(), {Scalar::integer(value), Scalar::integer(-value)});
    }
    samples.insert(samples.end(),
                   {Scalar::integer(0), Scalar::integer(INT64_MAX / 3), lowest(type), highest(type)});
  }
  return samples;
}

// Three polynomials take a step for each degree, and the samples reach 2^63.
std::vector<Op> quick_operations_on(DType type) {
  std::vector<Op> ops = operations_on(type);
  std::erase_if(ops, [](Op op) { return op == Op::Legendre || op == Op::Laguerre || op == Op::Hermite; });
  return ops;
}

double real_in(uint64_t word, DType type) {
  return type == DType::Float32 ? std::bit_cast<float>(static_cast<uint32_t>(word))
                                : std::bit_cast<double>(word);
}

struct Tolerance {
  uint64_t ulps = 0;
  bool cancels = false;  // is a sum of terms near 1, whose errors remain however small the result is
};

// What IEEE 754 defines is exact. For the rest, libdevice states errors of up to 8 units in the last place.
Tolerance tolerance_of(Op op) {
  if (op >= Op::BesselJ0 && op <= Op::Trigamma) return {16, op >= Op::Digamma || op <= Op::BesselY1};
  const bool transcendental = (op >= Op::Rsqrt && op <= Op::Lgamma) || op == Op::Pow || op == Op::Atan2 ||
                              op == Op::Hypot || op == Op::LogAddExp;
  return {transcendental ? 8U : 0U, op == Op::LogAddExp || op == Op::Lgamma};
}

bool agree(uint64_t got, uint64_t expected, DType type, Tolerance tolerance) {
  if (got == expected || !is_floating(type)) return got == expected;
  const double a = real_in(got, type);
  const double b = real_in(expected, type);
  if (!std::isfinite(a) || !std::isfinite(b)) return std::isnan(a) && std::isnan(b);
  const double unit_below_one = type == DType::Float32 ? 0x1p-24 : 0x1p-53;
  if (tolerance.cancels && std::abs(a - b) <= tolerance.ulps * unit_below_one) return true;
  return std::max(got, expected) - std::min(got, expected) <= tolerance.ulps;
}

class Operations : public testing::TestWithParam<DeviceType> {
 protected:
  struct Row {
    std::string name;
    DType type;
    Tolerance tolerance;
  };

  // Every pair of samples.
  std::vector<std::byte> operand(int step) {
    const int size = size_of(type_);
    std::vector<std::byte> bytes(size_t{kPairs} * size);
    for (size_t at = 0; at < kPairs; ++at) {
      const uint64_t bits = sample(at / step).bits(type_);
      std::memcpy(&bytes[at * size], &bits, size);
    }
    inputs_.push_back(host_.allocate(type_, {kPairs}, {1}));
    std::memcpy(inputs_.back().data, bytes.data(), bytes.size());
    return bytes;
  }

  Scalar sample(size_t index) const { return samples_.at(index % kSamples).converted(type_); }

  std::vector<Handle> evaluate_rows() {
    Builder graph;
    const NodeId a = graph.input(type_, {kPairs});
    const NodeId b = graph.input(type_, {kPairs});
    for (const Op op : ops_) {
      std::vector<NodeId> operands = {a, b, a};
      operands.resize(info(op).arity);
      if (op == Op::Where) operands = {graph.map(Op::Lt, {a, b}), a, b};
      graph.output(graph.map(op, operands));
      rows_.push_back({std::string(info(op).name), result_type(op, type_), tolerance_of(op)});
    }
    for (const DeviceType& to : kComputeTypes) {
      graph.output(graph.cast(a, to.dtype));
      rows_.push_back({text("convert<", to.name, ">"), to.dtype, {}});
    }
    return evaluate(graph.graph(), inputs_, host_);
  }

  DType type_ = GetParam().dtype;
  std::vector<Scalar> samples_ = samples_of(type_);
  std::vector<Op> ops_ = quick_operations_on(type_);
  TestHost host_;
  std::vector<Handle> inputs_;
  std::vector<Row> rows_;
};

TEST_P(Operations, AgreeWithTheEvaluator) {
  const std::vector<std::byte> first = operand(1);
  const std::vector<std::byte> second = operand(kSamples);
  const std::vector<Handle> expected = evaluate_rows();
  std::vector<uint64_t> out(rows_.size() * kPairs);
  run(operations_kernel(GetParam(), kPairs, ops_), first, second, out);
  for (size_t index = 0; index < rows_.size(); ++index) {
    const Row& row = rows_[index];
    const int size = size_of(row.type);
    for (size_t at = 0; at < kPairs; ++at) {
      const uint64_t got = out[index * kPairs + at];
      uint64_t word = 0;
      std::memcpy(&word, static_cast<std::byte*>(expected[index].data) + at * size, size);
      if (agree(got, word, row.type, row.tolerance)) continue;
      ADD_FAILURE() << row.name << " of " << sample(at).str() << ", " << sample(at / kSamples).str()
                    << std::hex << " has the bits " << got << ", not " << word;
      break;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Device, Operations, testing::ValuesIn(kComputeTypes),
                         [](const auto& type) { return std::string(type.param.name); });

}  // namespace
}  // namespace fusewright
