# Nothing here is built by default: `meson test` and the `test-programs` target do that.
subdir('fixtures')
subdir('graphics')

subdir('unit')
unit = executable(
  'unit-tests',
  unit_sources,
  dependencies: [tools_code, catch2],
  # Catch2 names each test case after its line, and so cannot compile two files as one.
  override_options: ['optimization=0', 'unity=off'],
  build_by_default: false,
)
test('unit', unit, suite: 'unit', timeout: 300)

plan_tasks = executable('plan_tasks', 'unit/plan_tasks.cpp', dependencies: tools_code, build_by_default: false)

benchmarks = [
  executable('time_commands', 'bench/time_commands.cpp', kwargs: quiet),
  executable('time_calls', 'bench/time_calls.cpp', include_directories: 'fixtures', kwargs: quiet),
  executable('stencil', 'bench/stencil.cpp', dependencies: openmp, build_by_default: false),
  shared_module('empty', 'bench/empty.cpp', link_language: 'c', build_by_default: false),
]
alias_target('test-programs', fixtures, benchmarks, unit, plan_tasks, gpubind, gpubind_tools, shim, selftest_files, api_library, scheduler_plugins)

if get_option('fuzz')
  executable(
    'fuzz-parsers',
    'fuzz/parsers.cpp',
    dependencies: tools_code,
    link_args: '-fsanitize=fuzzer',
  )
endif
