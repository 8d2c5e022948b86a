"""A made-up node whose four GPUs the stand-in EGL and Vulkan drivers list in another order."""

import json

import pytest

from .node import Node
from .paths import BUILD, GPUBIND
from .runs import A, B, run

GRAPHICS = BUILD / "tests/graphics"

# No GPU is in its own place, and rank 1 owns neither the first device nor the second.
ORDER = (2, 3, 0, 1)


def bus(address):
    return int(address[5:7], 16)


def uuid(address):
    return f"GPU-c0ffee01-2345-6789-abcd-ef00000000{bus(address):02x}"


def client(api, road="dlsym"):
    path = GRAPHICS / f"{api}_{'linked' if road == 'linked' else 'client'}"
    if not path.exists():
        pytest.skip("the build found no EGL or Vulkan headers")
    return [path, road]


class GraphicsNode(Node):
    def __init__(self, directory):
        super().__init__(directory, near=(B, B, A, A))
        for position, address in enumerate(self.gpus):
            self.write(f"sys/bus/pci/devices/{address}/drm/card{bus(address)}/dev")
            self.write(
                f"proc/driver/nvidia/gpus/{address}/information",
                f"GPU UUID: \t {uuid(address)}\nDevice Minor: \t {self.minor(position)}\n",
            )
        self.listed = [self.gpus[position] for position in ORDER]
        self.env |= {
            "SIM_RENDERERS": ",".join(self.listed),
            "__EGL_VENDOR_LIBRARY_FILENAMES": self.manifest("EGL"),
            "VK_ICD_FILENAMES": self.manifest("vulkan"),
            # Both would sort the devices.
            "VK_LOADER_DISABLE_SELECT": "1",
            "NODEVICE_SELECT": "1",
        }

    def manifest(self, api):
        driver = {"library_path": str(GRAPHICS / f"lib{api}_standin.so"), "api_version": "1.2.0"}
        return self.write(
            f"{api}.json", json.dumps({"file_format_version": "1.0.0", "ICD": driver})
        )

    def lists(self, *entries):
        """Each entry is a GPU's position with any traits, as in `1+broken`, or `software`."""
        self.env["SIM_RENDERERS"] = ",".join(
            self.gpus[int(entry[0])] + entry[1:] if entry[0].isdigit() else entry
            for entry in map(str, entries)
        )

    def bound(self, command, env, flags=()):
        return run(GPUBIND, *flags, "--", *command, env=self.env | env)

    def without_and_with_shim(self, command, env, flags=()):
        """What the command prints both times. It must not be warned."""
        results = [self.bound(command, env, [*flags, *shim]) for shim in (["--no-shim"], [])]
        assert results[1].stderr == results[0].stderr
        return [result.stdout.strip() for result in results]

    def unchanged(self, command, env, flags=()):
        """What the command prints, which the shim must not change."""
        before, after = self.without_and_with_shim(command, env, flags)
        assert before == after
        return after
