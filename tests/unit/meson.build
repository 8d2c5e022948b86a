unit_sources = files(
  'allowance.cpp',
  'main.cpp',
  'parsing.cpp',
  'placement.cpp',
  'properties.cpp',
  'ranks.cpp',
)
