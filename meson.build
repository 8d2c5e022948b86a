project(
  'gpubind',
  ['cpp', 'c'],
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20',
    'warning_level=2',
    'buildtype=release',
    'optimization=2',
    'libdir=lib', # users type the shim's path, so it is the same on every system
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments('-ffunction-sections', '-fdata-sections', language: 'cpp')
# GCC 12 folds the code of differently sized IndexSets together, and then warns of the mismatch.
if cpp.get_id() == 'gcc'
  add_project_arguments('-fno-ipa-icf', language: 'cpp')
endif
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
endif
dl = cpp.find_library('dl', required: false)

subdir('launcher/base')
subdir('shim')
subdir('launcher')
subdir('docs/man')

catch2 = dependency('catch2', version: ['>=2.13', '<3'], required: get_option('tests'))
if catch2.found()
  subdir('tests')
endif
