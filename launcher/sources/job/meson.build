launcher_sources += files(
  'adapter.cpp',
  'daemon.cpp',
  'flux.cpp',
  'lineage.cpp',
  'open_mpi.cpp',
  'pbs.cpp',
  'program.cpp',
  'read.cpp',
  'slurm.cpp',
  'task_table.cpp',
  'visible.cpp',
)
