# All that a build of gpubind needs, with no root.
name: gpubind
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - meson >=1.0
  - ninja
  - pkg-config
  - cmake # Meson finds tomlplusplus through it
  - libhwloc >=2
  - libxml2-devel # hwloc.pc names it
  - nlohmann_json >=3.9
  - tomlplusplus >=3.3
  # For `pip install .`
  - pip
  - meson-python
  - patchelf
