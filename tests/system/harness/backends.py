"""The back ends that the suite runs on."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Backend:
    name: str
    settings: dict = field(default_factory=dict)


BACKENDS = [Backend("qemu", {"vmm.backend": "qemu"})]
