launcher_sources += files(
  'cache.cpp',
  'drivers.cpp',
  'hwloc.cpp',
  'hwloc_links.cpp',
  'hwloc_objects.cpp',
  'kinds.cpp',
  'links.cpp',
  'load.cpp',
  'nvml.cpp',
  'quota.cpp',
  'serial.cpp',
  'sysfs.cpp',
)
