launcher_sources += files(
  'bandwidth.cpp',
  'cuda.cpp',
  'doctor_cuda.cpp',
  'doctor_node.cpp',
  'gpu_users.cpp',
  'memory_map.cpp',
  'process_stat.cpp',
  'peer_copies.cpp',
  'survey.cpp',
  'verdicts.cpp',
)
