# The C library is called libgpubind-api, because the shim has the name libgpubind. It links the C++
# runtime statically, so that it works in any Python, whichever libstdc++ that Python has loaded.
api_library = shared_library(
  'gpubind-api',
  files('ask.cpp', 'library.cpp', 'self.cpp'),
  dependencies: [launcher_code, dl, dependency('threads')],
  link_args: own_runtime + ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  kwargs: wheel ? {'name_suffix': 'so.0'} : {'soversion': '0'}, # a wheel cannot hold symbolic links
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
