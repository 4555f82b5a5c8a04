test(
  'ir',
  executable(
    'ir_tests',
    files(
      'builder_test.cpp',
      'hash_index_test.cpp',
      'index_test.cpp',
      'printer_test.cpp',
      'simplifier_test.cpp',
      'verifier_test.cpp',
    ),
    dependencies: [ir_dependency, gtest],
  ),
)
