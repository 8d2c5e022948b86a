launcher_sources += files(
  'child.cpp',
  'files.cpp',
  'process.cpp',
)
