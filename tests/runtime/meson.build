test(
  'runtime',
  executable(
    'runtime_tests',
    files(
      'disk_cache_test.cpp',
    ),
    dependencies: [runtime_dependency, gtest],
  ),
  timeout: 600,
)
