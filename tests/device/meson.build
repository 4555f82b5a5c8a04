test(
  'device',
  executable(
    'device_tests',
    files(
      'simulator_test.cpp',
    ),
    dependencies: [runtime_dependency, gtest],
  ),
  timeout: 600,
)
