launcher_sources += files(
  'job_lease.cpp',
  'keeper.cpp',
  'lease.cpp',
  'listing.cpp',
  'meeting.cpp',
  'names.cpp',
  'order.cpp',
  'survivors.cpp',
  'tag.cpp',
)
