"""EGL and Vulkan programs render on their own GPU: the real libglvnd and the real Vulkan loader,
over stand-in drivers. Each test shows first what happens without the shim."""

import shutil
from pathlib import Path

import pytest
from harness.compiling import compile_c
from harness.graphics import GRAPHICS, GraphicsNode, bus, client, uuid
from harness.paths import GPUBIND, SHIM, program
from harness.runs import PRELOAD, need_private_network, out, rank, run, worker

both_apis = pytest.mark.parametrize("api", ["egl", "vulkan"])
every_road = pytest.mark.parametrize("road", ["linked", "dlsym", "lookup"])
RANK_1 = worker(1, 4)


@pytest.fixture
def node(tmp_path):
    return GraphicsNode(tmp_path / "node")


@both_apis
@every_road
@pytest.mark.parametrize("view", ["own", "own-first", "all"])
def test_device_0_and_device_local_rank_are_the_ranks_gpu(node, api, road, view):
    command = [*client(api, road), "device:0", "device:1"]
    assert node.without_and_with_shim(command, RANK_1, ["--view", view]) == [
        " ".join(node.listed[:2]),
        f"{node.gpus[1]} {node.gpus[1]}",
    ]
    assert node.events("render") == node.listed[:2] + [node.gpus[1]] * 2


@every_road
@pytest.mark.parametrize("step", ["default", "surfaceless", "device-1.5:0", "device-1.4:0"])
def test_every_way_to_a_headless_egl_display(node, road, step):
    assert node.without_and_with_shim([*client("egl", road), step], RANK_1) == [
        node.listed[0],
        node.gpus[1],
    ]


@every_road
@pytest.mark.parametrize("version", [-1, 0, 1])
def test_every_version_of_vulkan_and_a_second_instance(node, road, version):
    command = [*client("vulkan", road), *[f"instance:{version}", "device:0"] * 2]
    assert node.without_and_with_shim(command, RANK_1) == [
        f"0 {place} 0 {place}" for place in (node.listed[0], node.gpus[1])
    ]


def test_a_program_may_make_any_number_of_vulkan_instances(node):
    command = [*client("vulkan"), *["instance:1"] * 40, "device:0"]
    assert node.bound(command, RANK_1).stdout.split()[-1] == node.gpus[1]


@both_apis
@pytest.mark.parametrize("step", ["device:0", "device:$OMPI_COMM_WORLD_LOCAL_RANK"])
def test_the_ranks_of_an_mpi_job_render_on_a_gpu_each(node, api, step):
    need_private_network()
    script = f'echo $OMPI_COMM_WORLD_LOCAL_RANK $("$@" {step})'  # a child of each rank renders
    mpirun = [program("mpirun.openmpi"), "-n", 4, "--oversubscribe", "--bind-to", "none"]
    printed = out(*mpirun, GPUBIND, "--", "sh", "-c", script, "sh", *client(api), env=node.env)
    assert sorted(printed.splitlines()) == [f"{n} {gpu}" for n, gpu in enumerate(node.gpus)]


@both_apis
def test_a_job_that_is_given_one_gpu(node, api):
    command = [*client(api), "device:0"]
    expected = [node.listed[0], node.gpus[3]]
    assert node.without_and_with_shim(command, {}, ["--gpus", "3"]) == expected
    assert node.without_and_with_shim(command, {"CUDA_VISIBLE_DEVICES": 3}) == expected


@both_apis
@pytest.mark.parametrize("job", [rank(1, 4), {"CUDA_VISIBLE_DEVICES": 1}])
def test_the_preload_alone(node, api, job):
    assert out(*client(api), "device:0", env=node.env | job | PRELOAD) == node.gpus[1]


@both_apis
def test_the_entry_of_the_visible_list_is_taken_for_the_gpu_as_robosuite_does(node, api):
    command = [*client(api), "device:3"]
    assert node.without_and_with_shim(command, {}, ["--gpus", "3"]) == [
        node.listed[3],
        node.gpus[3],
    ]


@both_apis
def test_so_is_the_lists_first_entry_by_a_rank_that_sees_them_all(node, api):
    env = worker(1, 2) | {"CUDA_VISIBLE_DEVICES": "2,3"}
    assert node.without_and_with_shim([*client(api), "device:2"], env) == [
        node.listed[2],
        node.gpus[3],
    ]


@both_apis
@pytest.mark.parametrize("trait", ["no-uuid", "no-node"])
def test_either_the_address_or_the_uuid_is_enough(node, api, trait):
    node.lists(*(f"{position}+{trait}" for position in (2, 3, 0, 1)))
    assert node.bound([*client(api), "device:0"], RANK_1).stdout.strip() == node.gpus[1]
    assert node.events("cuda-query") == node.events("context") == []


@both_apis
def test_a_second_driver_that_lists_the_gpu_but_cannot_drive_it_is_passed_over(node, api):
    node.lists(2, 3, "1+no-uuid+broken", 1)
    assert node.without_and_with_shim([*client(api), "device:0"], RANK_1)[1] == node.gpus[1]


def test_egl_moves_between_any_models_and_vulkan_between_those_that_are_alike(node):
    for api, trait in (("egl", "different"), ("vulkan", "newer")):
        node.lists(2, 3, f"1+{trait}")
        assert node.without_and_with_shim([*client(api), "device:0"], RANK_1)[1] == node.gpus[1]


@both_apis
@every_road
def test_a_moved_device_tells_where_it_really_is_and_stays_there(node, api, road):
    command = [*client(api, road), "device:0", "uuid-of:0", "uuid-of:2", "device:0"]
    own = node.gpus[1]
    assert node.bound(command, RANK_1).stdout.split() == [
        *(own, str(bus(own)), str(bus(node.listed[2])), own)
    ]


@pytest.mark.parametrize(("api", "step"), [("egl", "extensions:0"), ("vulkan", "abilities-of:0")])
def test_asking_what_a_device_can_do_is_not_choosing_it(node, api, step):
    assert node.bound([*client(api), step, "device:0"], RANK_1).stdout.split()[1] == node.gpus[1]


def test_a_headless_engine_that_enables_swapchains_is_moved(node):
    assert node.bound([*client("vulkan"), "swapchain:0"], RANK_1).stdout.strip() == node.gpus[1]


@both_apis
def test_a_device_chosen_by_number_is_headless_even_beside_a_display_server(node, api):
    command = [*client(api), "device:0"]
    assert node.bound(command, RANK_1 | {"DISPLAY": ":99"}).stdout.strip() == node.gpus[1]


@both_apis
def test_a_worker_that_hides_or_repeats_its_gpu_still_renders_there(node, api):
    for visible in ("", "-1", "1", uuid(node.gpus[1])):
        command = ["env", f"CUDA_VISIBLE_DEVICES={visible}", *client(api), "device:0"]
        assert node.bound(command, RANK_1, ["--view", "all"]).stdout.strip() == node.gpus[1]


@both_apis
@pytest.mark.parametrize("job", [{}, RANK_1])
def test_a_worker_that_a_script_gives_one_gpu_renders_there(node, api, job):
    loop = f'for gpu in 0 3 {uuid(node.gpus[1])}; do CUDA_VISIBLE_DEVICES=$gpu "$@"; done'
    command = ["sh", "-c", loop, "sh", *client(api, "lookup"), "device:0"]
    assert node.without_and_with_shim(command, job) == [
        "\n".join([node.listed[0]] * 3),
        "\n".join(node.gpus[position] for position in (0, 3, 1)),
    ]


@pytest.mark.parametrize(("api", "name"), [("egl", "libEGL.so.1"), ("vulkan", "libvulkan.so.1")])
def test_a_loader_that_the_program_brings_along(node, tmp_path, api, name):
    system = out(program("c++"), f"-print-file-name={name}")
    shutil.copy(Path(system).resolve(), tmp_path / name)
    env = RANK_1 | {"LD_LIBRARY_PATH": f"{tmp_path}:{node.env['LD_LIBRARY_PATH']}"}
    assert node.bound([*client(api, "lookup"), "device:0"], env).stdout.strip() == node.gpus[1]


def python(script, *arguments):
    client("egl")
    return ["/usr/bin/python3", "-Sc", "import ctypes, os, sys\n" + script, *arguments]


CALL_MAIN = """
main = ctypes.CDLL(sys.argv[1]).main
def render():
    main(3, (ctypes.c_char_p * 3)(b"", b"linked", b"device:0"))
"""


@both_apis
def test_a_python_extension_that_links_the_library_and_its_forked_worker(node, api):
    script = CALL_MAIN + "if os.fork(): os.wait()\nrender()"
    assert node.without_and_with_shim(python(script, GRAPHICS / f"lib{api}_linked.so"), RANK_1) == [
        f"{place}\n{place}" for place in (node.listed[0], node.gpus[1])
    ]


@both_apis
def test_a_process_that_narrows_its_own_list_as_a_ray_actor_does(node, api):
    script = CALL_MAIN + "os.environ['CUDA_VISIBLE_DEVICES'] = '3'\nrender()"
    command = python(script, GRAPHICS / f"lib{api}_linked.so")
    assert node.without_and_with_shim(command, {}) == [node.listed[0], node.gpus[3]]


def test_a_library_with_variables_named_after_vulkans_functions(node):
    command = python("print(ctypes.CDLL(sys.argv[1]).render())", GRAPHICS / "libvolk_like.so")
    assert node.unchanged(command, RANK_1) == "0"
    assert node.events("render") == [node.listed[0], node.gpus[1]]


def test_a_program_that_shares_such_a_variable_finds_it_unset(node, tmp_path):
    client("vulkan")
    source = """#include <stdio.h>
        extern void* vkCreateInstance;
        int main() { printf("%d", !vkCreateInstance); }"""
    built = compile_c(tmp_path / "engine", source, GRAPHICS / "libvolk_like.so")
    assert node.unchanged([built], RANK_1) == "1"


@pytest.mark.parametrize(
    ("api", "library", "function"),
    [
        ("egl", "libEGL.so.1", "eglGetProcAddress"),
        ("vulkan", "libvulkan.so.1", "vkGetInstanceProcAddr"),
    ],
)
def test_a_tracer_that_is_preloaded_too_still_sees_the_calls(
    node, tmp_path, api, library, function
):
    source = f"""#include <dlfcn.h>
        #include <stdio.h>
        void* {function}(void* first, void* second) {{
          static int told;
          void* (*real)(void*, void*) = dlsym(dlopen("{library}", RTLD_LAZY), "{function}");
          if (!told++) printf("traced ");
          return real(first, second);
        }}"""
    env = RANK_1 | {"LD_PRELOAD": compile_c(tmp_path / "tracer.so", source)}
    command = [client(api, "linked")[0], "lookup", "device:0"]
    expected = f"traced {node.gpus[1]}"
    assert node.bound(command, env).stdout.strip() == expected
    shim_first = env | {"LD_PRELOAD": f"{SHIM}:{env['LD_PRELOAD']}"}
    assert node.bound(command, shim_first).stdout.strip() == expected


# No harm.


@every_road
@pytest.mark.parametrize(
    ("api", "question"),
    [("egl", kind) for kind in ("uuid", "node")]
    + [("vulkan", kind) for kind in ("uuid", "uuid-1.0", "uuid-1.2", "bus")],
)
def test_a_program_that_finds_a_device_by_its_identity_gets_that_device(node, api, road, question):
    wanted = node.listed[0]
    assert node.unchanged([*client(api, road), f"{question}:{bus(wanted)}"], RANK_1) == wanted


def test_a_program_that_matches_its_renderer_to_a_cuda_device(node):
    for view, ordinal, position in (("own", 0, 1), ("all", 1, 1), ("all", 2, 2)):
        command = [*client("egl"), f"cuda:{ordinal}"]
        assert node.unchanged(command, RANK_1, ["--view", view]) == node.gpus[position]


@both_apis
def test_the_list_and_its_other_numbers_keep_their_meaning(node, api):
    command = [*client(api), "count", "device:2", "device:3", *(f"uuid-of:{n}" for n in range(4))]
    assert node.unchanged(command, RANK_1).split() == [
        "4",
        *node.listed[2:],
        *(str(bus(address)) for address in node.listed),
    ]


@both_apis
@every_road
@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ([], {}),
        (["--gpus", "2,1"], {}),
        (["--view", "own"], rank(0, 2)),
        (["--view", "all"], worker(0, 1)),
        (["--render", "off"], RANK_1),
        ([], RANK_1 | {"GPUBIND_RENDER": "off"}),
        ([], RANK_1 | {"GPUBIND_DISABLE": "1"}),
        ([], RANK_1 | {"DRI_PRIME": "0"}),
        ([], RANK_1 | {"MESA_VK_DEVICE_SELECT": "10de:2330"}),
    ],
)
def test_several_gpus_or_the_users_word_leave_a_program_alone(node, api, road, flags, env):
    assert node.unchanged([*client(api, road), "device:0"], env, flags) == node.listed[0]


@both_apis
@pytest.mark.parametrize(
    "change",
    [["CUDA_VISIBLE_DEVICES=1,2"], ["CUDA_VISIBLE_DEVICES=7"], ["-u", "CUDA_VISIBLE_DEVICES"]],
)
def test_a_script_that_gives_cuda_no_single_gpu_is_left_alone(node, api, change):
    command = ["env", *change, *client(api), "device:0"]
    assert node.unchanged(command, RANK_1, ["--view", "own"]) == node.listed[0]


@every_road
@pytest.mark.parametrize(
    ("api", "step", "env"),
    [
        ("egl", "default", {"DISPLAY": ":99"}),
        ("egl", "default", {"WAYLAND_DISPLAY": "wayland-9"}),
        ("egl", "default", {"EGL_PLATFORM": "drm"}),
        ("egl", "x11", {}),
        ("egl", "explicit:0", {}),
        ("vulkan", "swapchain:0", {"DISPLAY": ":99"}),
        ("vulkan", "surface:0", {}),
        ("vulkan", "group:0", {}),
    ],
)
def test_a_window_or_an_explicit_device_stays_where_it_is(node, api, road, step, env):
    assert node.unchanged([*client(api, road), step], RANK_1 | env) == node.listed[0]


@both_apis
def test_a_software_renderer_stays(node, api):
    for entries in (["software", "software", 1], ["software", "software"]):
        node.lists(*entries)
        assert node.unchanged([*client(api), "device:0", "device:1"], RANK_1) == "software software"


def test_the_default_display_stays_for_a_user_who_asks_for_software(node):
    env = RANK_1 | {"LIBGL_ALWAYS_SOFTWARE": "1"}
    assert node.unchanged([*client("egl"), "default"], env) == node.listed[0]


@pytest.mark.parametrize(
    ("api", "entries", "cause"),
    [
        ("egl", [2, 3, 0], "no driver lists it"),
        ("vulkan", [2, 3, 0], "no driver lists it"),
        ("egl", [2, 3, "1+broken"], "does not initialize"),
        ("vulkan", [2, 3, "1+broken"], "vkCreateDevice fails"),
        ("vulkan", [2, 3, "1+different"], "another model"),
    ],
)
def test_a_gpu_that_cannot_render_costs_one_warning(node, api, entries, cause):
    node.lists(*entries)
    result = node.bound([*client(api), "device:0", "device:1", "device:0"], RANK_1)
    assert result.stdout.split() == [node.gpus[2], node.gpus[3], node.gpus[2]]
    (line,) = [line for line in result.stderr.splitlines() if "render" in line]
    assert ":1]: warning: " in line and node.gpus[1] in line and cause in line


@pytest.mark.parametrize(
    ("api", "step", "error"),
    [
        ("egl", "bad-device", 0x300C),
        ("vulkan", "bad-instance:0", -7),
        ("vulkan", "bad-instance:1", -7),
    ],
)
def test_the_programs_own_mistakes_get_the_usual_error(node, api, step, error):
    assert node.unchanged([*client(api), step], RANK_1) == str(error)


@both_apis
def test_a_machine_with_no_device_has_none(node, api):
    node.lists()
    assert node.unchanged([*client(api), "count"], RANK_1) == "0"


def test_the_shim_exports_only_what_the_loaders_export():
    def exports(path):
        lines = out(program("nm"), "-D", "--defined-only", path).splitlines()
        return {name for line in lines if (name := line.split()[-1]).startswith(("egl", "vk"))}

    client("egl")
    loaders = (out(program("c++"), f"-print-file-name=lib{name}.so") for name in ("EGL", "vulkan"))
    assert len(exports(SHIM)) == 9
    assert exports(SHIM) <= set().union(*map(exports, loaders))


def test_a_process_that_never_renders_finds_and_loads_nothing(node):
    script = (
        "import ctypes; own = ctypes.CDLL(None); maps = open('/proc/self/maps').read();"
        "print(hasattr(own, 'eglGetDisplay'), hasattr(own, 'vkCreateInstance'),"
        " 'libEGL' in maps, 'libvulkan' in maps, 'libgpubind' in maps)"
    )
    result = run(GPUBIND, "--", "/usr/bin/python3", "-Sc", script, env=node.env | RANK_1)
    assert result.stdout.split() == ["False"] * 4 + ["True"]
