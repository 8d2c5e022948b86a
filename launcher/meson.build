# Everything but main is in libraries, so that the other front ends and the tests can link it.
core_sources = []
launcher_sources = []
subdir('core')
subdir('system')
subdir('sources/job')
subdir('sources/machine')
subdir('sources/request')
subdir('effects/apply')
subdir('effects/inspect')
subdir('effects/lease')
subdir('effects/repair')
subdir('effects/report')
subdir('binding')
subdir('commands')
launcher_sources += files('api/options.cpp', 'packaging/installed.cpp')

# The planner: values only. It is built apart, so that it cannot come to need the rest.
core_library = static_library('core', core_sources, dependencies: base_headers, cpp_pch: 'pch/standard.hpp')

# hwloc is loaded at run time and toml++ is compiled in, so only their headers are needed.
launcher_headers = declare_dependency(
  dependencies: [
    base_headers,
    dependency('hwloc', version: '>=2.0').partial_dependency(compile_args: true),
    dependency('tomlplusplus', version: '>=3.3').partial_dependency(includes: true),
    dependency('nlohmann_json', version: '>=3.9'),
  ],
)
launcher_library = static_library(
  'launcher',
  launcher_sources,
  dependencies: launcher_headers,
  cpp_pch: 'pch/standard.hpp',
)
launcher_code = declare_dependency(
  link_with: [launcher_library, core_library, base_code],
  dependencies: [launcher_headers, dl],
)

# Loading libstdc++ would double the cost of a launch.
own_runtime = get_option('b_sanitize') == 'none' ? ['-static-libstdc++', '-static-libgcc'] : []
own_runtime += '-Wl,--gc-sections,-z,noseparate-code'

# What is installed as the command is the static build of packaging/front.cpp, where one can be made.
has_front = get_option('static_front').require(
  get_option('b_sanitize') == 'none' and cpp.links('int main() { delete new int; }', args: '-static'),
  error_message: 'there is no static libc',
).allowed()
front = []
gpubind = executable(
  'gpubind',
  'main.cpp',
  dependencies: launcher_code,
  link_args: own_runtime,
  install: true,
  install_dir: has_front ? libexec_dir : get_option('bindir'),
)

subdir('packaging')
subdir('selftest')
subdir('api')
subdir('python')
if not wheel
  subdir('plugins')
  subdir('data')
endif
install_data(get_option('bundle'), install_dir: private_dir)
