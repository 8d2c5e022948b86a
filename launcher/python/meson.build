python_sources = files('gpubind/__init__.py', 'gpubind/_library.py', 'gpubind/py.typed')
if wheel
  import('python').find_installation().install_sources(python_sources, subdir: 'gpubind', pure: true)
else
  install_data(python_sources, install_dir: get_option('python_dir') / 'gpubind')
endif
