test(
  'library',
  executable(
    'library_tests',
    'library_test.cpp',
    link_with: fusewright_library,
    include_directories: root,
    dependencies: [gtest, eigen],
  ),
)
test(
  'installed library',
  find_program('install_test.sh'),
  args: [meson.project_build_root(), meson.project_source_root() / 'examples/cpp', include_flags['eigen']],
  depends: fusewright_library,
  suite: 'install',
  timeout: 600,
)
