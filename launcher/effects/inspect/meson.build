launcher_sources += files(
  'bandwidth.cpp',
  'cuda.cpp',
  'doctor_cuda.cpp',
  'doctor_node.cpp',
  'survey.cpp',
  'verdicts.cpp',
)
