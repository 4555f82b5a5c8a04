#pragma once

#include <gtest/gtest.h>

#include "ir/definition/operations.h"
#include "ir/verifier.h"
#include "runtime/evaluator/evaluator.h"
#include "tests/support/test_host.h"

namespace fusewright {

using Numbers = std::vector<double>;

inline InputFacts row_major(const Shape& sizes, DType type = DType::Float32) {
  return {type, sizes, row_major_strides(sizes)};
}

template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

// Defines a fusion together with the inputs of one call.
class Definition : public testing::Test {
 protected:
  Value tensor(const Shape& sizes, const Numbers& values, DType type = DType::Float32) {
    facts.push_back(row_major(sizes, type));
    handles.push_back(host.tensor(type, sizes, values));
    return fusion.tensor_input(type, Shape(sizes.size(), -1));
  }

  Graph graph(const std::vector<InputFacts>& inputs) const {
    Graph bound = fusewright::bind(fusion, inputs);
    verify(bound);
    return bound;
  }

  Numbers value_of(const Value& value) {
    fusion.output(fusion.store(value));
    return host.read(evaluate(graph(facts), handles, host).back());
  }

  Fusion fusion;
  TestHost host;
  std::vector<InputFacts> facts;
  std::vector<Handle> handles;
};

}  // namespace fusewright
