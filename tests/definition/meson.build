test(
  'definition',
  executable(
    'definition_tests',
    files(
      'binding_test.cpp',
      'operations_test.cpp',
    ),
    dependencies: test_support,
  ),
)
