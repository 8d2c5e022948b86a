selftest_sources = files('checks.cpp', 'driver.cpp', 'main.cpp', 'node.cpp', 'probe.cpp', 'render.cpp')
selftest = [
  executable(
    'selftest',
    selftest_sources,
    dependencies: [launcher_code, dependency('threads')],
    link_args: own_runtime,
    override_options: ['optimization=0'], # it only waits for others, and so builds in half the time
    install: true,
    install_dir: private_dir,
  ),
  shared_module(
    'selftest_engine',
    'engine.cpp',
    cpp_args: libc_only + ['-fno-optimize-sibling-calls'],
    dependencies: dl,
    link_language: 'c',
    install: true,
    install_dir: private_dir,
  ),
  import('fs').copyfile('frameworks.py', install: true, install_dir: private_dir),
]
