launcher_sources += files(
  'confinement.cpp',
  'decision.cpp',
  'handoff.cpp',
  'heritage.cpp',
  'invocation.cpp',
  'undo.cpp',
)
