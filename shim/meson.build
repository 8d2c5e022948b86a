shim_sources = files(
  'process/state.cpp',
  'interpose/backend.cpp', 'interpose/dlsym.cpp', 'interpose/elf.cpp', 'interpose/loader.cpp',
  'interpose/bypass.cpp', 'interpose/references.cpp',
  'ask/answer.cpp', 'ask/child.cpp',
  'follow/follow.cpp', 'follow/memory.cpp', 'follow/openmp.cpp',
  'gpu/choice.cpp', 'gpu/request.cpp', 'gpu/usage.cpp',
  'report/events.cpp', 'report/measure.cpp',
  'cuda/contexts.cpp', 'cuda/copies.cpp', 'cuda/default_device.cpp', 'cuda/devices.cpp',
  'cuda/hooks.cpp', 'cuda/lookup.cpp', 'cuda/owners.cpp', 'cuda/peers.cpp',
  'hip/hooks.cpp',
  'render/egl.cpp', 'render/hooks.cpp', 'render/owner.cpp', 'render/rule.cpp', 'render/vulkan.cpp',
  'startup/binders.cpp', 'startup/binding.cpp', 'startup/restart.cpp', 'startup/startup.cpp',
)

# One code segment fewer is one mmap fewer in every process.
shim_link_args = [
  '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  '-Wl,-z,initfirst,-z,nodelete,-z,noseparate-code,-Bsymbolic-functions,--gc-sections',
]

# The shim is inherited by programs of any libc. So it is linked with an empty library that only has
# libc's name, which musl answers to as well, and asks for no version of any symbol.
libc_name = custom_target(
  output: 'libc_name',
  command: [
    meson.get_compiler('c').cmd_array(),
    ['-shared', '-nostdlib', '-Wl,-soname,libc.so.6', '-xc', '/dev/null', '-o', '@OUTPUT@'],
  ],
)
instrumented = get_option('b_sanitize') != 'none' or get_option('b_coverage') or get_option('fuzz')
if not instrumented
  shim_sources += files('interpose/libc.cpp', 'interpose/strings.cpp')
  shim_link_args += ['-nostdlib', '-Wl,--no-as-needed,' + libc_name.full_path(), '-Wl,--as-needed', '-lgcc']
endif

# Linked as C, which leaves libstdc++ out.
shim = shared_library(
  'gpubind',
  shim_sources,
  # The shim's lookups with RTLD_NEXT must return into the shim.
  cpp_args: libc_only + ['-fno-optimize-sibling-calls'],
  dependencies: instrumented ? [common_headers, dl, dependency('threads')] : common_headers,
  link_with: common_code,
  link_language: 'c',
  link_args: shim_link_args,
  link_depends: ['exports.map', libc_name],
  # The shim's files cannot be compiled as one: strings.cpp defines memchr, which <string.h> declares
  # differently for C++, and the files of hooks define the same macros.
  override_options: ['b_lundef=false', 'unity=off'],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: library_dir,
)
