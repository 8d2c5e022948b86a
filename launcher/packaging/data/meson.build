datadir = get_option('prefix') / get_option('datadir')
install_data('gpubind.bash', rename: 'gpubind', install_dir: datadir / 'bash-completion/completions')
install_data('_gpubind', install_dir: datadir / 'zsh/site-functions')

moduledir = datadir / 'modulefiles/gpubind'
places = {}
foreach name : ['bindir', 'libdir', 'mandir', 'python_dir']
  place = get_option('prefix') / get_option(name)
  places += {name: run_command(python, '-c', relative, place, moduledir, check: true).stdout()}
endforeach
configure_file(
  input: 'modulefile.in',
  output: meson.project_version(),
  configuration: places,
  install_dir: moduledir,
)
