python.extension_module(
  '_core',
  files(
    'extension/arrays.cpp',
    'extension/call_host.cpp',
    'extension/call_inputs.cpp',
    'extension/call_reader.cpp',
    'extension/cost_model.cpp',
    'extension/cuda_graph_key.cpp',
    'extension/definition.cpp',
    'extension/executor.cpp',
    'extension/module.cpp',
    'extension/overlap.cpp',
    'extension/plan.cpp',
    'extension/prepared_call.cpp',
    'extension/toolchain.cpp',
    'extension/xla.cpp',
  ),
  dependencies: [runtime_dependency, dlpack_headers, xla_headers, dependency('pybind11')],
  override_options: ['unity_size=7'],  # two halves, since these are the slowest files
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
