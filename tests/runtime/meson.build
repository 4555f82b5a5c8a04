test(
  'runtime',
  executable(
    'runtime_tests',
    files(
      'disk_cache_test.cpp',
      'program_test.cpp',
      'threads_test.cpp',
    ),
    dependencies: [runtime_dependency, test_support],
  ),
  timeout: 600,
)

# The program links the mock, so opening the driver by its name finds that, even beside a real one.
mock_driver = shared_library(
  'cuda',
  'mock_driver.cpp',
  soversion: '1',
  include_directories: root,
  dependencies: cuda_headers,
)
test(
  'cuda backend',
  executable(
    'cuda_tests',
    files(
      'autotune_test.cpp',
      'cuda_test.cpp',
      'driver_faults_test.cpp',
    ),
    link_with: mock_driver,
    dependencies: [runtime_dependency, gtest],
  ),
  timeout: 600,
)
