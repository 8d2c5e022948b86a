shim_sources += files('egl.cpp', 'hooks.cpp', 'rule.cpp', 'vulkan.cpp')
