# Everything here has the tag `devel`, which a wheel leaves out.
library_exports = meson.current_source_dir() / 'exports.map'
fusewright_library = shared_library(
  'fusewright',
  files('definition.cpp', 'runner.cpp'),
  dependencies: runtime_dependency,
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,--version-script=' + library_exports,
  link_depends: library_exports,
  soversion: '1',
  install: true,
  install_tag: 'devel',
)
install_headers('include/fusewright/eigen.h', 'include/fusewright/fusewright.h', subdir: 'fusewright')
import('pkgconfig').generate(
  fusewright_library,
  name: 'Fusewright',
  filebase: 'fusewright',
  description: 'Fuses elementwise operations and reductions into CUDA kernels',
)
