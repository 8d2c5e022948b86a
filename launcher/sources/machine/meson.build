launcher_sources += files(
  'cache.cpp',
  'drivers.cpp',
  'hwloc.cpp',
  'hwloc_objects.cpp',
  'links.cpp',
  'load.cpp',
  'nvml.cpp',
  'quota.cpp',
  'serial.cpp',
  'sysfs.cpp',
)
