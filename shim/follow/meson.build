shim_sources += files('follow.cpp')
