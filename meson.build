project(
  'fusewright',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=release'],
)

# Designated initializers leave members at their defaults on purpose.
add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')
root = include_directories('.')

cuda_headers = declare_dependency(
  include_directories: include_directories('/usr/local/cuda/include', is_system: true),
)

eigen = dependency('eigen3', version: '>=3.4', include_type: 'system')

subdir('ir')
subdir('codegen')
subdir('runtime')
subdir('python')
subdir('tests')
