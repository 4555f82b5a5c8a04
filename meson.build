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
python = import('python').find_installation(pure: false)

subdir('tools')
subdir('ir')
subdir('scheduler')
subdir('codegen')
subdir('runtime')
if get_option('python')
  subdir('python')
endif
if get_option('library') or get_option('tests')
  subdir('library')
endif
if get_option('tests')
  subdir('tests')
endif
