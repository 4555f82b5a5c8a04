ir_library = static_library(
  'fusewright_ir',
  files(
    'address.cpp',
    'builder.cpp',
    'dtype.cpp',
    'graph.cpp',
    'index.cpp',
    'ops.cpp',
    'printer.cpp',
    'shape.cpp',
    'text.cpp',
    'verifier.cpp',
  ),
  include_directories: root,
  gnu_symbol_visibility: 'hidden',
)
ir_dependency = declare_dependency(link_with: ir_library, include_directories: root)
