shim_sources += files()
