shim_sources += files('egl.cpp', 'hooks.cpp', 'owner.cpp', 'rule.cpp', 'vulkan.cpp')
