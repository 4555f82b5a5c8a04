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
    'disk_cache.cpp',
    'files.cpp',
    'stats.cpp',
  ),
  simulator_sources,
  dependencies: runtime_needs,
  gnu_symbol_visibility: 'hidden',
  implicit_include_directories: false,  # <nvrtc.h> is NVIDIA's
)
runtime_dependency = declare_dependency(link_with: runtime_library, dependencies: runtime_needs)
