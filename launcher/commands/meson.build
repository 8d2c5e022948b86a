launcher_sources += files(
  'bandwidth.cpp',
  'doctor.cpp',
  'fix.cpp',
  'invocation.cpp',
  'plan.cpp',
  'run.cpp',
  'selftest.cpp',
  'status.cpp',
)
