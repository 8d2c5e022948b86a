if has_front
  front = executable(
    'gpubind',
    'front.cpp',
    objects: gpubind.extract_objects('cli/main.cpp'),
    dependencies: launcher_code,
    link_args: [
      '-static',
      '-no-pie',
      '-Wl,--gc-sections,-z,noseparate-code',
      '-Wl,--wrap=main,--wrap=fork,--wrap=socket,--wrap=dlopen,--wrap=getpwuid,--wrap=open64',
    ],
    override_options: ['b_pie=false'],
    install: true,
  )
endif
