shim_sources += files('follow.cpp', 'loan.cpp', 'memory.cpp')
