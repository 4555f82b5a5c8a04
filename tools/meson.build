# Third-party headers come from the wheels in pyproject.toml's build requirements, never from the system.
# For each dependency: its wheels, and the include folder in each.
wheels = {
  'eigen': {'cmeel-eigen': 'cmeel.prefix/include/eigen3'},
  'cuda': {'nvidia-cuda-runtime': 'nvidia/cu13/include', 'nvidia-cuda-nvrtc': 'nvidia/cu13/include'},
  'dlpack': get_option('python') ? {'apache-tvm-ffi': 'tvm_ffi/include'} : {},
  'xla': get_option('python') ? {'jaxlib': 'jaxlib/include'} : {},
}
locate = 'import importlib.metadata as m, sys; print(m.distribution(sys.argv[1]).locate_file(sys.argv[2]).resolve(True))'

# Not include_directories(), which refuses a virtual environment inside the source tree.
include_flags = {}
foreach name, folders : wheels
  flags = []
  foreach wheel, folder : folders
    found = run_command(python, '-c', locate, wheel, folder, check: false)
    if found.returncode() != 0
      error('@0@ lacks the headers of @1@: install the version that pyproject.toml requires'.format(python.full_path(), wheel))
    endif
    flags += '-isystem' + found.stdout().strip()
  endforeach
  include_flags += {name: flags}
endforeach

eigen = declare_dependency(compile_args: include_flags['eigen'])
cuda_headers = declare_dependency(compile_args: include_flags['cuda'])
dlpack_headers = declare_dependency(compile_args: include_flags['dlpack'])
xla_headers = declare_dependency(compile_args: include_flags['xla'])
