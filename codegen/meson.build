# In the order in which a kernel gets them: a helper may use only earlier ones.
device_helpers = files(
  'device/basics.cuh',
  'device/complex.cuh',
  'device/formats.cuh',
  'device/memory.cuh',
  'device/functions.cuh',
  'device/arithmetic.cuh',
  'device/bessel.cuh',
  'device/gamma.cuh',
  'device/polynomials.cuh',
  'device/threads.cuh',
  'device/indices.cuh',
  'device/atomics.cuh',
  'device/patches.cuh',
  'device/staging.cuh',
  'device/collectives.cuh',
  'device/recurrences.cuh',
  'device/segmented.cuh',
  'device/sorts.cuh',
  'device/merge_sorts.cuh',
  'device/radix_selection.cuh',
  'device/products.cuh',
  'device/chains.cuh',
)
fs = import('fs')
device_text = ''
foreach file : device_helpers
  device_text += '\n// @helper\n' + fs.read(file)
endforeach
embedded_text_template = files('embedded_text.h.in')
configure_file(
  input: embedded_text_template,
  output: 'device_text.h',
  configuration: {'NAME': 'kDeviceText', 'TEXT': device_text},
)

# For the check in prelude.cpp. The compiler would take seconds to search the text itself.
op_helpers = configuration_data()
foreach line : device_text.splitlines()
  if line.startswith('// @helper op_')
    op_helpers.set10('HAS_DEVICE_HELPER_' + line.split()[2], true)
  endif
endforeach
configure_file(output: 'op_helpers.h', configuration: op_helpers)

codegen_library = static_library(
  'fusewright_codegen',
  files(
    'cuda_printer.cpp',
    'generator.cpp',
    'kernel_cache.cpp',
    'loop_ir.cpp',
    'lowering/access.cpp',
    'lowering/body.cpp',
    'lowering/collectives.cpp',
    'lowering/coordinates.cpp',
    'lowering/parameters.cpp',
    'lowering/pass.cpp',
    'lowering/patches.cpp',
    'lowering/recurrence.cpp',
    'lowering/registers.cpp',
    'lowering/scatters.cpp',
    'lowering/segmented.cpp',
    'lowering/sorts.cpp',
    'lowering/staging.cpp',
    'lowering/tensor_cores/chain_merges.cpp',
    'lowering/tensor_cores/chains.cpp',
    'lowering/tensor_cores/fragments.cpp',
    'lowering/tensor_cores/products.cpp',
    'lowering/tensor_cores/thin_operand.cpp',
    'prelude.cpp',
  ),
  dependencies: scheduler_dependency,
  gnu_symbol_visibility: 'hidden',
)
codegen_dependency = declare_dependency(link_with: codegen_library, dependencies: scheduler_dependency)
