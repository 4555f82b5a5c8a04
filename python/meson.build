python.extension_module(
  '_core',
  files(
    'arrays.cpp',
    'call_host.cpp',
    'call_inputs.cpp',
    'definition.cpp',
    'dlpack.cpp',
    'executor.cpp',
    'module.cpp',
    'overlap.cpp',
    'plan.cpp',
    'preparation.cpp',
    'prepared_call.cpp',
    'replay_key.cpp',
    'services.cpp',
  ),
  dependencies: [runtime_dependency, dlpack_headers, dependency('pybind11')],
  implicit_include_directories: false,
  install: true,
  subdir: 'fusewright',
)

install_subdir(
  'fusewright',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: ['__pycache__'],
)
