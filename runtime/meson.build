subdir('evaluator')
subdir('cpu')
subdir('simulator')

runtime_needs = [
  codegen_dependency,
  cuda_headers,
  dependency('dl'),
  dependency('threads'),
  evaluator_dependency,
  ir_dependency,
  primitives_dependency,
]
runtime_library = static_library(
  'fusewright_runtime',
  files(
    'compile.cpp',
    'compiled_plan.cpp',
    'cuda/backend.cpp',
    'cuda/context.cpp',
    'cuda/driver.cpp',
    'cuda/nvrtc.cpp',
    'cuda/nvrtc_library.cpp',
    'dump.cpp',
    'executable.cpp',
    'executor.cpp',
    'kernel_program.cpp',
    'program.cpp',
    'signature.cpp',
    'support/disk_cache.cpp',
    'support/files.cpp',
    'support/fork_guard.cpp',
    'support/parallel.cpp',
    'tuning/autotune.cpp',
    'tuning/scratch.cpp',
    'tuning/timer.cpp',
  ),
  cpu_sources,
  simulator_sources,
  dependencies: runtime_needs,
  link_with: fiber_library,
  gnu_symbol_visibility: 'hidden',
  implicit_include_directories: false,  # <nvrtc.h> is NVIDIA's
)
runtime_dependency = declare_dependency(link_with: runtime_library, dependencies: runtime_needs)
