gtest = dependency('gtest', main: true)

subdir('support')

subdir('evaluator')
subdir('ir')
subdir('runtime')
