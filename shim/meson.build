shim_sources = files(
  'ask.cpp',
  'copies.cpp',
  'devices.cpp',
  'driver.cpp',
  'follow.cpp',
  'hooks.cpp',
  'loader.cpp',
  'lookup.cpp',
  'peers.cpp',
  'startup.cpp',
  'state.cpp',
)

# Linked as C, which leaves libstdc++ out. One code segment fewer is one mmap fewer in every process.
shim = shared_library(
  'gpubind',
  shim_sources,
  # The shim's lookups with RTLD_NEXT must return into the shim.
  cpp_args: libc_only + ['-fno-optimize-sibling-calls'],
  dependencies: [base_headers, dl, dependency('threads')],
  link_with: base_code,
  link_language: 'c',
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,-z,initfirst,-z,nodelete,-z,noseparate-code,-Bsymbolic,--gc-sections',
  ],
  link_depends: 'exports.map',
  gnu_symbol_visibility: 'hidden',
  install: true,
)
