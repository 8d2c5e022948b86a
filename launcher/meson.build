# Everything but main, so that tests can link it.
launcher_sources = files(
  'apply/exec.cpp',
  'apply/handoff.cpp',
  'apply/lease.cpp',
  'apply/preload.cpp',
  'commands/bandwidth.cpp',
  'commands/doctor.cpp',
  'commands/invocation.cpp',
  'commands/plan.cpp',
  'commands/run.cpp',
  'commands/status.cpp',
  'inspect/bandwidth.cpp',
  'inspect/cuda.cpp',
  'inspect/doctor_cuda.cpp',
  'inspect/doctor_node.cpp',
  'inspect/survey.cpp',
  'inspect/verdicts.cpp',
  'job/ancestry.cpp',
  'job/open_mpi.cpp',
  'job/pbs.cpp',
  'job/program.cpp',
  'job/read.cpp',
  'job/slurm.cpp',
  'job/visible.cpp',
  'machine/cache.cpp',
  'machine/drivers.cpp',
  'machine/example.cpp',
  'machine/hwloc.cpp',
  'machine/hwloc_objects.cpp',
  'machine/load.cpp',
  'machine/machine.cpp',
  'machine/nvml.cpp',
  'machine/pci.cpp',
  'machine/serial.cpp',
  'machine/sysfs.cpp',
  'machine/vendors.cpp',
  'plan/cores.cpp',
  'plan/cpus.cpp',
  'plan/gpus.cpp',
  'plan/nics.cpp',
  'plan/plan.cpp',
  'plan/pool.cpp',
  'plan/variables.cpp',
  'report/emit.cpp',
  'report/json.cpp',
  'report/layout.cpp',
  'report/picture.cpp',
  'report/style.cpp',
  'report/svg.cpp',
  'request/arguments.cpp',
  'request/config.cpp',
  'request/cpu_expression.cpp',
  'request/options.cpp',
  'request/settings.cpp',
  'support/child.cpp',
  'support/environment.cpp',
  'support/files.cpp',
  'support/lists.cpp',
  'support/process.cpp',
  'support/text.cpp',
)

# hwloc is loaded at run time and toml++ is compiled in, so only their headers are needed.
launcher_headers = declare_dependency(
  include_directories: include_directories('.'),
  dependencies: [
    shared_headers,
    dependency('hwloc', version: '>=2.0').partial_dependency(compile_args: true),
    dependency('tomlplusplus', version: '>=3.3').partial_dependency(includes: true),
    dependency('nlohmann_json', version: '>=3.9'),
  ],
)
launcher_library = static_library('launcher', launcher_sources, dependencies: launcher_headers)
launcher_code = declare_dependency(
  link_with: [launcher_library, shared_code],
  dependencies: [launcher_headers, dl],
)

# Loading libstdc++ would double the cost of a launch.
static_runtime = get_option('b_sanitize') == 'none' ? ['-static-libstdc++', '-static-libgcc'] : []
gpubind = executable(
  'gpubind',
  'main.cpp',
  dependencies: launcher_code,
  link_args: static_runtime + ['-Wl,--gc-sections,-z,noseparate-code'],
  install: true,
)

subdir('data')
