project(
  'gpubind',
  ['cpp', 'c'],
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20',
    'warning_level=2',
    'buildtype=release',
    'optimization=2',
    # Most of a file's compile time goes into the standard library's templates, which a unity build
    # compiles once. So no two files of one target may have the same name in anonymous namespaces.
    'unity=on',
    'unity_size=36',
    'pkgconfig.relocatable=true',
    'libdir=lib', # users type the shim's path, so it is the same on every system
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments('-ffunction-sections', '-fdata-sections', language: 'cpp')
# GCC 12 folds the code of differently sized IndexSets together, and then warns of the mismatch.
if cpp.get_id() == 'gcc'
  add_project_arguments('-fno-ipa-icf', language: 'cpp')
endif
# GCC 11 warns of string_view's searches in branches that are never taken.
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<12')
  add_project_arguments('-Wno-stringop-overread', language: 'cpp')
endif
# RHEL 8's headers are older than these calls, whose numbers are the same on every architecture.
foreach name, number : {'SYS_pidfd_send_signal': 424, 'SYS_pidfd_open': 434, 'SYS_close_range': 436}
  if not cpp.has_header_symbol('sys/syscall.h', name)
    add_project_arguments(f'-D@name@=@number@', language: 'cpp')
  endif
endforeach
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
endif
dl = cpp.find_library('dl', required: false)

# pip puts a wheel's data at the top of the environment, and its libraries out of the shim's reach.
wheel = get_option('wheel')
library_dir = wheel ? get_option('datadir') / 'lib' : get_option('libdir')
# Programs there are as deep in the tree as the command, and so find the shim in the same way.
libexec_dir = (wheel ? get_option('datadir') : import('fs').parent(get_option('bindir'))) / 'libexec'
private_dir = library_dir / 'gpubind'

subdir('launcher/common')
subdir('shim')
subdir('launcher')
subdir('docs/man')

catch2 = dependency('catch2', version: ['>=2.13', '<3'], required: get_option('tests'))
if catch2.found()
  subdir('tests')
endif
