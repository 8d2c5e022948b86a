# The shim has the plain name. It also has a C++ runtime of its own, so that it fits into any Python.
api_library = shared_library(
  'gpubind-api',
  files('ask.cpp', 'library.cpp', 'self.cpp'),
  dependencies: [launcher_code, dl, dependency('threads')],
  link_args: own_runtime + ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  kwargs: wheel ? {'name_suffix': 'so.0'} : {'soversion': '0'}, # a wheel can hold no link
  install: true,
  install_dir: library_dir,
)

if not wheel
  install_headers('gpubind.h')
  import('pkgconfig').generate(
    name: 'gpubind',
    description: 'Puts the calling process on its GPU, with the cores and memory next to it',
    libraries: ['-L${libdir}', '-lgpubind-api'],
  )
endif
