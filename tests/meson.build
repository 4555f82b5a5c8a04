gtest = dependency('gtest', main: true)

subdir('ir')
subdir('runtime')
