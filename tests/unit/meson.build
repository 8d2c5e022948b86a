unit_sources = files(
  '../../shim/follow/origin.cpp',
  'allowance.cpp',
  'cores.cpp',
  'gpus.cpp',
  'origins.cpp',
  'main.cpp',
  'jobs.cpp',
  'parsing.cpp',
  'placement.cpp',
  'properties.cpp',
  'ranks.cpp',
  'variables.cpp',
)
