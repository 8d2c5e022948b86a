"""The shim starts before every other library, so it must call nothing that one of them replaces."""

import pytest
from harness.compiling import compile_c
from harness.paths import GPUBIND, SHIM
from harness.runs import PRELOAD, A, out, rank, run

GCC = {"address": "asan", "thread": "tsan", "leak": "lsan", "undefined": "ubsan"}
CLANG = ["address", "thread", "memory", "leak", "undefined", "dataflow", "safe-stack", "scudo"]
BUILDS = [
    *(pytest.param("gcc", [f"-fsanitize={name}"], id=f"gcc-{name}") for name in GCC),
    *(
        pytest.param("gcc", [f"-fsanitize={name}", f"-static-lib{library}"], id=f"static-{name}")
        for name, library in GCC.items()
        if name != "leak"  # such a program crashes without gpubind too
    ),
    *(
        pytest.param("clang", [f"-fsanitize={name}"], id=f"clang-{name}", marks=pytest.mark.slow)
        for name in CLANG
    ),
]

SHOWS_CPUS = """#include <stdio.h>
int main() {
  char line[256] = "";
  FILE* status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    if (line[0] == 'C' && line[12] == '_') fputs(line + 19, stdout);
  return fclose(status);
}"""

WAYS = [
    ([GPUBIND, "--"], {}),
    ([], PRELOAD),
    ([], PRELOAD | {"GPUBIND_MODE": "safe"}),
    ([GPUBIND, "--", "sh", "-c", 'exec "$0"'], {}),
]


@pytest.mark.parametrize(("compiler", "flags"), BUILDS)
def test_a_sanitized_rank_runs_and_is_bound(node, compiler, flags):
    built = compile_c(node.root / "sanitized", SHOWS_CPUS, *flags, compiler=compiler)

    def result(prefix, variables):
        settings = [f"{name}={value}" for name, value in (rank(1, 2) | variables).items()]
        # The sanitizers cannot cope with every layout of memory.
        done = run("setarch", "-R", "env", *settings, *prefix, built, env=node.env)
        return done.stdout.strip(), done.stderr

    assert [result(*way) for way in WAYS] == [(f"{A}", "")] * len(WAYS)
    assert result([], PRELOAD | {"GPUBIND_MODE": "observe"}) == result([], {})


def test_the_shim_imports_no_function_that_anybody_replaces():
    imported = {line.split()[-1] for line in out("nm", "-D", "-u", SHIM).splitlines()}
    variables = {"environ", "_r_debug", "_dl_debug_addr"}
    never_replaced = {"__errno_location", "__stack_chk_fail", "gnu_get_libc_version"}
    assert "environ" in imported and imported <= variables | never_replaced


REPLACED = "open read close mmap access execve getauxval dl_iterate_phdr realpath strlen memchr"


@pytest.mark.parametrize("order", [1, -1], ids=["shim-first", "shim-last"])
def test_a_preload_that_needs_its_constructor_is_not_called_before_it(node, order):
    """An I/O tracer looks the real functions up when it starts, and has none before."""
    source = """void* dlsym(void*, const char*);
        typedef long Call(long, long, long, long, long, long);\n"""
    for name in REPLACED.split():
        source += f"""static Call* real_{name};
        long {name}(long a, long b, long c, long d, long e, long f) {{
          return real_{name}(a, b, c, d, e, f);
        }}
        __attribute__((constructor)) static void find_{name}(void) {{
          real_{name} = dlsym((void*)-1, "{name}");
        }}\n"""
    tracer = compile_c(node.root / "libtracer.so", source, "-fno-builtin")
    built = compile_c(node.root / "program", SHOWS_CPUS)
    preload = ":".join(map(str, [SHIM, tracer][::order]))
    assert out(built, env=node.env | rank(1, 2) | {"LD_PRELOAD": preload}) == f"{A}"
