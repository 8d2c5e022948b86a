launcher_sources += files(
  'emit.cpp',
  'json.cpp',
  'layout.cpp',
  'link_text.cpp',
  'picture.cpp',
  'status_json.cpp',
  'style.cpp',
  'svg.cpp',
)
