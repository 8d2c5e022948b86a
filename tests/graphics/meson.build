# Stand-in graphics drivers for the real libglvnd and the real Vulkan loader, and their clients.
egl = dependency('egl', required: false)
vulkan = dependency('vulkan', required: false)
if egl.found() and vulkan.found() and cpp.has_header('glvnd/libeglabi.h')
  headers = [egl.partial_dependency(compile_args: true), vulkan.partial_dependency(compile_args: true)]
  unlinked = {'build_by_default': false, 'dependencies': [headers, dl], 'override_options': ['optimization=0']}
  fixtures += [
    shared_module('EGL_standin', 'egl_vendor.cpp', kwargs: unlinked),
    shared_module('vulkan_standin', 'vulkan_driver.cpp', kwargs: unlinked),
    shared_module('volk_like', 'volk_like.cpp', kwargs: unlinked),
    static_library('abi_check', 'abi_check.cpp', include_directories: '../../shim', kwargs: unlinked),
  ]
  foreach api, loader : {'egl': egl, 'vulkan': vulkan}
    # A library, so that a test can also open it privately, as Python opens an extension.
    linked = shared_library(
      api + '_linked',
      api + '_client.cpp',
      cpp_args: '-DLINKED',
      kwargs: unlinked + {'dependencies': [loader, dl]},
    )
    fixtures += [
      executable(api + '_client', api + '_client.cpp', kwargs: unlinked),
      executable(
        api + '_linked',
        objects: linked.extract_all_objects(recursive: false),
        link_language: 'cpp',
        kwargs: unlinked + {'dependencies': [loader, dl]},
      ),
      linked,
    ]
  endforeach
endif
