test(
  'ir',
  executable(
    'ir_tests',
    files(
      'index_test.cpp',
    ),
    dependencies: [ir_dependency, gtest],
  ),
)
