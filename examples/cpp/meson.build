# A project of its own, which finds an installed Fusewright by pkg-config. docs/cpp.md has the commands.
project('fusewright-example', 'cpp', default_options: ['cpp_std=c++20', 'warning_level=2'])

fusewright = dependency('fusewright')
executable('on_eigen', 'on_eigen.cpp', dependencies: [fusewright, dependency('eigen3', include_type: 'system')])

cuda = dependency('cuda', modules: ['cudart'], required: false)
if cuda.found()
  executable('on_device', 'on_device.cpp', dependencies: [fusewright, cuda])
endif
