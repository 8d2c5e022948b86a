launcher_sources += files(
  'exec.cpp',
  'forward.cpp',
  'preload.cpp',
  'record_text.cpp',
)
