# What stands before each kernel's text when the host's compiler builds it.
kernel_side_text = ''
foreach file : files('kernel/hooks.h', 'kernel/hardware.h', 'kernel/maths.h')
  kernel_side_text += fs.read(file)
endforeach
configure_file(
  input: embedded_text_template,
  output: 'kernel_text.h',
  configuration: {'NAME': 'kKernelSideText', 'TEXT': kernel_side_text},
)

simulator_sources = files(
  'backend.cpp',
  'grid.cpp',
  'host_compiler.cpp',
  'memory.cpp',
  'module.cpp',
  'shadow.cpp',
  'simulator.cpp',
)

# It turns _FORTIFY_SOURCE off, which works only before the first include of a translation unit.
fiber_library = static_library(
  'fusewright_fiber',
  'fiber.cpp',
  dependencies: ir_dependency,
  override_options: ['unity=off'],
  gnu_symbol_visibility: 'hidden',
)
