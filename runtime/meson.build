subdir('evaluator')
subdir('simulator')

runtime_needs = [
  codegen_dependency,
  cuda_headers,
  dependency('dl'),
  dependency('threads'),
  evaluator_dependency,
  ir_dependency,
]
runtime_library = static_library(
  'fusewright_runtime',
  files(
    'autotune.cpp',
    'backend_cuda.cpp',
    'backend_simulator.cpp',
    'busy.cpp',
    'context.cpp',
    'disk_cache.cpp',
    'driver.cpp',
    'dump.cpp',
    'executor.cpp',
    'files.cpp',
    'kernel_choice.cpp',
    'kernel_program.cpp',
    'kernel_times.cpp',
    'nvrtc.cpp',
    'nvrtc_library.cpp',
    'parallel.cpp',
    'program.cpp',
    'program_cache.cpp',
    'scratch_layout.cpp',
    'signature.cpp',
    'stats.cpp',
    'step_memory.cpp',
    'stopwatch.cpp',
    'stream_mark.cpp',
  ),
  simulator_sources,
  dependencies: runtime_needs,
  gnu_symbol_visibility: 'hidden',
  implicit_include_directories: false,  # <nvrtc.h> is NVIDIA's
)
runtime_dependency = declare_dependency(link_with: runtime_library, dependencies: runtime_needs)
