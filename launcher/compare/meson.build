# A file named `compare` would be taken for the standard header.
compare = executable(
  'gpubind-compare',
  'comparison.cpp', 'main.cpp', 'metric.cpp', 'progress.cpp', 'results.cpp', 'runner.cpp',
  'statistics.cpp',
  dependencies: launcher_code,
  link_args: own_runtime,
  install: true,
  install_dir: private_dir,
)
