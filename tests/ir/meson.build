test(
  'ir',
  executable(
    'ir_tests',
    files(
      'index_test.cpp',
      'printer_test.cpp',
      'verifier_test.cpp',
    ),
    dependencies: [ir_dependency, gtest],
  ),
)
