# Everything that a build of gpubind needs, for a user who has no root.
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
  - libhwloc >=2.1
  - libxml2-devel # pkg-config needs it to find hwloc
  - libnuma
  - pcre2
  - nlohmann_json >=3.9
  - tomlplusplus >=3.3
  # For `pip install .`
  - pip
  - meson-python
  - patchelf
