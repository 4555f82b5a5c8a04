test(
  'scheduler',
  executable(
    'scheduler_tests',
    files('plan_test.cpp', 'search_test.cpp'),
    dependencies: [scheduler_dependency, gtest],
  ),
  timeout: 600,
)
