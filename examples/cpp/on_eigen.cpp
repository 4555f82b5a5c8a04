// Runs a fusion on Eigen's arrays, and checks it against Eigen. Needs no GPU.
#include <fusewright/eigen.h>

#include <iostream>

#include "rms_norm.h"

int main() try {
  const Eigen::ArrayXXf x = Eigen::ArrayXXf::Random(64, 1000);
  const Eigen::ArrayXf weight = Eigen::ArrayXf::Random(1000);

  const fusewright::Runner runner = rms_norm();
  const std::vector inputs = {fusewright::from_eigen(x), fusewright::from_eigen(weight),
                              fusewright::number(1e-6)};
  const std::vector<fusewright::Array> outputs = runner.run(inputs);
  const auto y = fusewright::to_eigen<float>(outputs[0]);

  const Eigen::ArrayXf scale = (x.square().rowwise().mean() + 1e-6F).rsqrt();
  const bool is_right = y.isApprox((x.colwise() * scale).rowwise() * weight.transpose(), 1e-5F);
  std::cout << runner.explain(inputs) << (is_right ? "right" : "WRONG") << " on Eigen's arrays\n";
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
