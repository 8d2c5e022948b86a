unit_sources = files(
  '../../shim/follow/loan.cpp',
  'allowance.cpp',
  'cores.cpp',
  'gpus.cpp',
  'loans.cpp',
  'main.cpp',
  'jobs.cpp',
  'parsing.cpp',
  'placement.cpp',
  'properties.cpp',
  'ranks.cpp',
  'variables.cpp',
)
