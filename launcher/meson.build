# Everything but main is in libraries, so that the other front ends and the tests can link it.
planner_sources = files(
  'planner/cores.cpp', 'planner/cpu_expression.cpp', 'planner/cpu_rules.cpp', 'planner/cpus.cpp',
  'planner/deal.cpp', 'planner/exchange.cpp', 'planner/harm.cpp', 'planner/near.cpp',
  'planner/nearness.cpp', 'planner/task_exchange.cpp',
  'planner/environment.cpp', 'planner/example.cpp', 'planner/gpus.cpp', 'planner/job.cpp',
  'planner/links.cpp', 'planner/lists.cpp', 'planner/machine.cpp', 'planner/memory.cpp',
  'planner/nics.cpp', 'planner/pci.cpp', 'planner/plan.cpp', 'planner/pool.cpp',
  'planner/slices.cpp', 'planner/team.cpp', 'planner/templates.cpp', 'planner/text.cpp',
  'planner/variables.cpp', 'planner/vendors.cpp',
)
launcher_sources = files(
  'os/cgroup.cpp', 'os/child.cpp', 'os/files.cpp', 'os/installed.cpp', 'os/memory_map.cpp',
  'os/process.cpp', 'os/run_program.cpp', 'os/socket.cpp',
  'options/arguments.cpp', 'options/config.cpp', 'options/general_options.cpp',
  'options/gpu_options.cpp', 'options/help.cpp', 'options/options.cpp',
  'options/placement_options.cpp', 'options/settings.cpp',
  'machine/cache.cpp', 'machine/drivers.cpp', 'machine/hwloc.cpp', 'machine/hwloc_links.cpp',
  'machine/hwloc_objects.cpp', 'machine/kinds.cpp', 'machine/links.cpp', 'machine/load.cpp',
  'machine/nccl_file.cpp', 'machine/nvml.cpp', 'machine/serial.cpp', 'machine/sysfs.cpp',
  'job/adapter.cpp', 'job/ancestors.cpp', 'job/daemon.cpp', 'job/family.cpp', 'job/flux.cpp',
  'job/identity.cpp', 'job/grants.cpp', 'job/hosts.cpp', 'job/intel_mpi.cpp', 'job/launcher_line.cpp', 'job/mps.cpp', 'job/open_mpi.cpp',
  'job/pbs.cpp', 'job/program.cpp', 'job/read.cpp', 'job/slurm.cpp', 'job/task_table.cpp',
  'job/visible.cpp', 'job/wrapper.cpp',
  'lease/choice.cpp', 'lease/client.cpp', 'lease/gpu_users.cpp', 'lease/helper.cpp',
  'lease/helper_start.cpp', 'lease/job_lease.cpp', 'lease/line.cpp', 'lease/listing.cpp',
  'lease/members.cpp', 'lease/names.cpp', 'lease/order.cpp', 'lease/queue.cpp',
  'lease/survivors.cpp',
  'launch/decision.cpp', 'launch/descendants.cpp',
  'launch/earlier.cpp', 'launch/exec.cpp', 'launch/forward.cpp', 'launch/gpu_request.cpp',
  'launch/handoff.cpp', 'launch/invocation.cpp', 'launch/logging.cpp', 'launch/picked_gpus.cpp',
  'launch/preload.cpp', 'launch/unbound.cpp', 'launch/undo.cpp',
  'inspect/bandwidth.cpp', 'inspect/cuda.cpp', 'inspect/doctor_cuda.cpp', 'inspect/doctor_node.cpp',
  'inspect/doctor_peers.cpp', 'inspect/log_summary.cpp', 'inspect/pages.cpp', 'inspect/repair.cpp',
  'inspect/survey.cpp', 'inspect/verdicts.cpp',
  'output/emit.cpp', 'output/json.cpp', 'output/layout.cpp', 'output/link_text.cpp',
  'output/picture.cpp', 'output/style.cpp', 'output/svg.cpp',
  'cli/bandwidth.cpp', 'cli/doctor.cpp', 'cli/fix.cpp', 'cli/library.cpp', 'cli/plan.cpp',
  'cli/process_table.cpp', 'cli/programs.cpp', 'cli/record.cpp', 'cli/report.cpp', 'cli/run.cpp',
  'cli/status.cpp',
)

# Most of a file's time goes into the standard library's templates, which a batch compiles once. So a
# name in a file's anonymous namespace must not be another file's too.
speedy = get_option('batch') ? {'override_options': ['unity=on']} : {'cpp_pch': 'pch/standard.hpp'}

# The planner: values only. It is built apart, so that it cannot come to need the rest.
planner_library = static_library('planner', planner_sources, dependencies: common_headers, kwargs: speedy)

# hwloc is loaded at run time and toml++ is compiled in, so only their headers are needed.
libraries = {}
missing = []
foreach name, least : {'hwloc': '2.0', 'tomlplusplus': '3.3', 'nlohmann_json': '3.9'}
  libraries += {name: dependency(name, version: '>=' + least, required: false)}
  missing += libraries[name].found() ? [] : f'@name@ @least@'
endforeach
if missing.length() > 0
  error('The headers of', ', '.join(missing), 'or later are missing. Install them, or',
        'build in the conda environment of launcher/packaging/conda/environment.yml')
endif
launcher_headers = declare_dependency(
  dependencies: [
    common_headers,
    libraries['hwloc'].partial_dependency(compile_args: true, includes: true),
    libraries['tomlplusplus'].partial_dependency(includes: true),
    libraries['nlohmann_json'],
  ],
)
launcher_library = static_library(
  'launcher',
  launcher_sources,
  dependencies: launcher_headers,
  kwargs: speedy,
)
launcher_code = declare_dependency(
  link_with: [launcher_library, planner_library, common_code],
  dependencies: [launcher_headers, dl],
)

# Loading libstdc++ would double the cost of a launch.
own_runtime = get_option('b_sanitize') == 'none' ? ['-static-libstdc++', '-static-libgcc'] : []
own_runtime += '-Wl,--gc-sections,-z,noseparate-code'

gpubind = executable(
  'gpubind',
  'cli/main.cpp',
  dependencies: launcher_code,
  link_args: own_runtime,
  install: true,
)
# Users' scripts may call it by this path too. A wheel can hold no link.
if wheel
  install_data('packaging/gpubind', install_dir: libexec_dir, install_mode: 'rwxr-xr-x')
else
  link = run_command(python, '-c', relative, bindir / 'gpubind', get_option('prefix') / libexec_dir, check: true)
  install_symlink('gpubind', pointing_to: link.stdout(), install_dir: libexec_dir)
endif

subdir('compare')
subdir('selftest')
subdir('api')
subdir('python')
if not wheel
  subdir('plugins')
  subdir('packaging/data')
endif
install_data(get_option('bundle'), install_dir: private_dir)
