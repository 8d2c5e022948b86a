shim_sources = files(
  'cuda/copies.cpp',
  'cuda/devices.cpp',
  'cuda/driver.cpp',
  'cuda/hooks.cpp',
  'cuda/lookup.cpp',
  'cuda/peers.cpp',
  'gpu/choice.cpp',
  'process/ask.cpp',
  'process/dlsym.cpp',
  'process/loader.cpp',
  'process/startup.cpp',
  'process/state.cpp',
)
subdir('follow')
subdir('render')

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
  install_dir: library_dir,
)
