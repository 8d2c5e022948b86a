subdir('shared')
