launcher_sources += files(
  'emit.cpp',
  'json.cpp',
  'layout.cpp',
  'picture.cpp',
  'status_json.cpp',
  'style.cpp',
  'svg.cpp',
)
