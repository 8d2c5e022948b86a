launcher_sources += files(
  'confines.cpp',
  'pages.cpp',
  'repair.cpp',
  'threads.cpp',
)
