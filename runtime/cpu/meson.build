cpu_sources = files(
  'blocking.cpp',
  'boxes.cpp',
  'builder.cpp',
  'interpreter.cpp',
  'lowering.cpp',
  'program.cpp',
  'rewrites.cpp',
  'routine.cpp',
  'sorts.cpp',
  'threads.cpp',
)

primitives_library = static_library(
  'fusewright_primitives',
  files(
    'primitives/accumulators.cpp',
    'primitives/arithmetic.cpp',
    'primitives/casts.cpp',
    'primitives/functions.cpp',
    'primitives/indices.cpp',
    'primitives/loops.cpp',
    'primitives/transfers.cpp',
  ),
  # Every operation rounds. Nothing reads errno or the exception flags, which would keep loops from vectorizing.
  cpp_args: ['-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math', '-ftree-vectorize']
  + meson.get_compiler('cpp').get_supported_arguments('-fvect-cost-model=dynamic', '-fpeel-loops'),
  override_options: ['unity=off'],  # in a larger file the compiler may stop inlining into the loops
  dependencies: [evaluator_dependency, eigen, dependency('dl')],
  gnu_symbol_visibility: 'hidden',
)
primitives_dependency = declare_dependency(link_with: primitives_library)
