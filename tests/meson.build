gtest = dependency('gtest', main: true)

subdir('ir')
