gtest_source = get_option('gtest_source')
if gtest_source == ''
  gtest = dependency('gtest', main: true)
else
  gtest_include = '-isystem' + gtest_source / 'include'
  gtest = declare_dependency(
    compile_args: gtest_include,
    dependencies: dependency('threads'),
    link_with: static_library(
      'gtest',
      [gtest_source / 'src/gtest-all.cc', gtest_source / 'src/gtest_main.cc'],
      cpp_args: [gtest_include, '-isystem' + gtest_source, '-O0'],
    ),
  )
endif
# Tests take longer to optimise than to run.
gtest = declare_dependency(dependencies: gtest, compile_args: get_option('optimization') in ['2', '3'] ? '-O1' : [])

# For `meson test --setup=sanitized`. NVRTC is not instrumented, and keeps memory until the process ends.
add_test_setup(
  'sanitized',
  exclude_suites: ['install'],  # it links a plain program to the library
  timeout_multiplier: 10,
  env: {
    'ASAN_OPTIONS': 'protect_shadow_gap=0',  # a real driver maps memory there
    'LSAN_OPTIONS': 'suppressions="@0@"'.format(meson.current_source_dir() / 'support/nvidia_leaks.txt'),
    'TSAN_OPTIONS': 'halt_on_error=1:ignore_noninstrumented_modules=1',
    'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
  },
)

subdir('support')

subdir('definition')
subdir('device')
subdir('evaluator')
subdir('ir')
subdir('library')
subdir('runtime')
subdir('scheduler')
