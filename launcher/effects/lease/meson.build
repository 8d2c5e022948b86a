launcher_sources += files(
  'job_lease.cpp',
  'lease.cpp',
)
