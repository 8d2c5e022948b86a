launcher_sources += files(
  'cache.cpp',
  'drivers.cpp',
  'hwloc.cpp',
  'hwloc_objects.cpp',
  'load.cpp',
  'nvml.cpp',
  'serial.cpp',
  'sysfs.cpp',
)
