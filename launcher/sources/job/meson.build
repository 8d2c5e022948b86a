launcher_sources += files(
  'ancestry.cpp',
  'open_mpi.cpp',
  'pbs.cpp',
  'program.cpp',
  'read.cpp',
  'slurm.cpp',
  'visible.cpp',
)
