launcher_sources += files(
  'exec.cpp',
  'handoff.cpp',
  'preload.cpp',
  'record_text.cpp',
)
