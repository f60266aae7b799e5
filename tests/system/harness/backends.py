"""The back ends that the suite runs on."""

import os
from dataclasses import dataclass, field

FIRECRACKER_DIR = os.environ.get("HUTCH_FIRECRACKER_DIR")


@dataclass(frozen=True)
class Backend:
    name: str
    settings: dict = field(default_factory=dict)


QEMU = Backend("qemu", {"vmm.backend": "qemu"})
FIRECRACKER = Backend(
    "firecracker",
    {
        "vmm.backend": "firecracker",
        "vmm.firecracker": FIRECRACKER_DIR and os.path.abspath(FIRECRACKER_DIR),
    },
)
BACKENDS = [QEMU, FIRECRACKER]
