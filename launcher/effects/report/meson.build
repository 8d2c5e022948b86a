launcher_sources += files(
  'emit.cpp',
  'json.cpp',
  'layout.cpp',
  'picture.cpp',
  'style.cpp',
  'svg.cpp',
)
