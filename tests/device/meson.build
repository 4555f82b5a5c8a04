test(
  'device',
  executable(
    'device_tests',
    files(
      'architectures_test.cpp',
      'formats_test.cpp',
      'generated_test.cpp',
      'helpers_test.cpp',
      'loop_ir_test.cpp',
      'operations_test.cpp',
      'simulator_test.cpp',
      'written_kernel.cpp',
    ),
    dependencies: [runtime_dependency, test_support],
  ),
  timeout: 600,
)
