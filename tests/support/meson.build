test_support = declare_dependency(
  link_with: static_library(
    'test_support',
    files(
      'test_host.cpp',
    ),
    dependencies: [evaluator_dependency, eigen],
  ),
  dependencies: [evaluator_dependency, gtest],
)
