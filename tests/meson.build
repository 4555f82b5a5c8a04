gtest = dependency('gtest', main: true)

subdir('support')

subdir('device')
subdir('evaluator')
subdir('ir')
subdir('runtime')
