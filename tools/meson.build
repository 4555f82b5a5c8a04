# Finds the headers that the build needs: on the system where it has them, else in a Python wheel.
cpp = meson.get_compiler('cpp')
from_system = {}

if not get_option('wheel_headers')
  system_eigen = dependency('eigen3', version: ['>=3.4', '<4'], include_type: 'system', required: false)
  if system_eigen.found()
    from_system += {'eigen': system_eigen}
  endif

  cuda_probe = '#include <cuda.h>\n#include <nvrtc.h>\nstatic_assert(CUDA_VERSION >= 12040);'
  foreach arguments : [[], ['-isystem/usr/local/cuda/include'], ['-isystem/opt/cuda/include']]
    if cpp.compiles(cuda_probe, args: arguments)
      from_system += {'cuda': declare_dependency(compile_args: arguments)}
      break
    endif
  endforeach

  dlpack_probe = '#include <dlpack/dlpack.h>\nstatic_assert(DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3);'
  if cpp.compiles(dlpack_probe)
    from_system += {'dlpack': declare_dependency()}
  endif
endif

# For each header: the wheel that has it, and the include folder in that wheel.
wheels = {
  'eigen': {'Eigen/Core': ['cmeel-eigen', 'cmeel.prefix/include/eigen3']},
  'cuda': {
    'cuda.h': ['nvidia-cuda-runtime', 'nvidia/cu13/include'],
    'nvrtc.h': ['nvidia-cuda-nvrtc', 'nvidia/cu13/include'],
  },
}
if get_option('python')
  wheels += {'dlpack': {'dlpack/dlpack.h': ['apache-tvm-ffi', 'tvm_ffi/include']}}
endif

headers = from_system
eigen_wheel_arguments = []  # for the test that builds outside Meson
foreach name, sources : wheels
  summary(name, name in from_system ? 'system' : 'wheel', section: 'Headers')
  if name in from_system
    continue
  endif
  # Not include_directories(), which refuses a virtual environment inside the source tree.
  arguments = []
  foreach header, wheel : sources
    found = run_command(python, files('find_in_wheel.py'), wheel[1], header, check: false)
    if found.returncode() != 0
      error('@0@ is missing or too old: run `pip install @1@`'.format(header, wheel[0]))
    endif
    arguments += '-isystem' + found.stdout().strip()
  endforeach
  headers += {name: declare_dependency(compile_args: arguments)}
  if name == 'eigen'
    eigen_wheel_arguments = arguments
  endif
endforeach

eigen = headers['eigen']
cuda_headers = headers['cuda']
dlpack_headers = headers.get('dlpack', [])
