# The command and the libraries find each other by relative paths, so that an installed tree can be
# moved.
python = find_program('python3', native: true)
relative = 'import os, sys; print(os.path.relpath(*sys.argv[1:]), end="")'
bindir = get_option('prefix') / get_option('bindir')
libdir = get_option('prefix') / get_option('libdir')
configure_file(
  input: 'build_config.hpp.in',
  output: 'build_config.hpp',
  configuration: {
    'version': meson.project_version(),
    'site_config': get_option('site_config'),
    'bindir_name': import('fs').name(bindir),
    'libdir_from_bindir': run_command(python, '-c', relative, libdir, bindir, check: true).stdout(),
    'bindir_from_libdir': run_command(python, '-c', relative, bindir, libdir, check: true).stdout(),
  },
)

# The compiler flags for code that goes into the shim, which must not depend on any library but
# libc.
libc_only = ['-fno-exceptions', '-fno-rtti', '-fno-threadsafe-statics', '-U_GLIBCXX_ASSERTIONS']
# The shim must also load under musl and under an old glibc. These flags keep the compiler from
# using functions that those lack, such as open64, __read_chk and __getauxval.
libc_only += ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE', '-Wp,-U_FORTIFY_SOURCE']
if host_machine.cpu_family() == 'aarch64'
  libc_only += '-mno-outline-atomics'
endif
# Without optimisation, string_view's code keeps calls to error functions in libstdc++, even where
# they cannot be reached. The shim does not link libstdc++, so it is always optimised a little.
if get_option('optimization') in ['0', 'g'] and get_option('b_sanitize') == 'none'
  libc_only += '-O1'
endif

common_headers = declare_dependency(include_directories: include_directories('..'))
common_sources = files(
  'command_line.cpp', 'cuda_driver.cpp', 'executable.cpp', 'kernel.cpp', 'log.cpp', 'message.cpp',
  'peer_proof.cpp', 'program_file.cpp', 'programs.cpp', 'rank.cpp', 'record.cpp', 'undo_record.cpp',
)
common_code = static_library(
  'common',
  common_sources,
  cpp_args: libc_only,
  dependencies: common_headers,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
