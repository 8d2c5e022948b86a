# The plugins find the command by a path relative to their own folder, so that an installed tree can
# be moved.
plugin_dir = get_option('prefix') / private_dir
helper = run_command(python, '-c', relative, bindir / 'gpubind', plugin_dir, check: true).stdout()

scheduler_plugins = []
configure_file(input: 'flux.lua.in', output: 'flux.lua', configuration: {'helper': helper}, install_dir: private_dir)

# Slurm loads only a plugin that was built for its own version. So we also install the source, which
# a site can compile against its Slurm.
configure_file(
  input: 'spank_gpubind.c',
  output: 'spank_gpubind.c',
  configuration: {'helper': helper},
  install_dir: private_dir,
)
# We run the compiler ourselves in place of has_header. Meson 1.0 caches a failed has_header, and so
# would not find the header if it were installed later.
find_spank = [meson.get_compiler('c').cmd_array(), get_option('c_args'), '-E', '-include', 'slurm/spank.h']
has_spank = run_command(find_spank, '-xc', '/dev/null', check: false).returncode() == 0
if get_option('slurm').require(has_spank, error_message: 'slurm/spank.h is missing').allowed()
  scheduler_plugins += shared_module(
    'spank_gpubind',
    meson.current_build_dir() / 'spank_gpubind.c',
    name_prefix: '',
    dependencies: dl,
    install: true,
    install_dir: private_dir,
  )
endif
