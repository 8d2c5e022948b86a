launcher_sources += files(
  'lease.cpp',
)
