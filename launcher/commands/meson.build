launcher_sources += files(
  'bandwidth.cpp',
  'doctor.cpp',
  'fix.cpp',
  'plan.cpp',
  'process_table.cpp',
  'record.cpp',
  'run.cpp',
  'selftest.cpp',
  'status.cpp',
)
