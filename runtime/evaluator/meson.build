evaluator_library = static_library(
  'fusewright_evaluator',
  files(
    'accumulations.cpp',
    'evaluator.cpp',
    'expressions.cpp',
    'maps.cpp',
    'movement.cpp',
    'host_tensor.cpp',
  ),
  # A fused multiply-add would round differently from the kernels.
  cpp_args: ['-ffp-contract=off'],
  dependencies: [ir_dependency, eigen],
  gnu_symbol_visibility: 'hidden',
)
evaluator_dependency = declare_dependency(link_with: evaluator_library, dependencies: ir_dependency)
