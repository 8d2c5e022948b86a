unit_sources = files(
  'allowance.cpp',
  'cores.cpp',
  'gpus.cpp',
  'main.cpp',
  'jobs.cpp',
  'parsing.cpp',
  'placement.cpp',
  'properties.cpp',
  'ranks.cpp',
  'variables.cpp',
)
