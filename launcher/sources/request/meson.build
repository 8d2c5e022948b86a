launcher_sources += files(
  'arguments.cpp',
  'config.cpp',
  'general_options.cpp',
  'gpu_options.cpp',
  'options.cpp',
  'placement_options.cpp',
  'settings.cpp',
)
