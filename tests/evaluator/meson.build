test(
  'evaluator',
  executable(
    'evaluator_tests',
    files(
      'elements_test.cpp',
      'graph_test.cpp',
    ),
    dependencies: test_support,
  ),
)
