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
  'fiber.cpp',
  'grid.cpp',
  'host_compiler.cpp',
  'memory.cpp',
  'module.cpp',
  'shadow.cpp',
  'simulator.cpp',
)
