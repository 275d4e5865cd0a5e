"""Which devices and processes share a run. No backend."""

import re
from dataclasses import dataclass

from keras_lss.errors import InputError


@dataclass(frozen=True)
class Cluster:
    """Every batch is split evenly over `devices` in each of `processes`. Rank 0 alone writes."""

    devices: int = 1
    processes: int = 1
    rank: int = 0
    coordinator: str | None = None

    def __post_init__(self) -> None:
        if min(self.devices, self.processes) < 1:
            raise InputError("devices and processes must be at least 1")
        if self.rank >= self.processes:
            raise InputError(f"--rank {self.rank} needs --processes of at least {self.rank + 1}")
        if (self.processes > 1) != bool(self.coordinator):
            raise InputError("--coordinator and --processes of 2 or more go together")
        address = re.fullmatch(r"\S+:([0-9]{1,5})", self.coordinator or "")
        if self.coordinator and not (address and 0 < int(address[1]) < 2**16):
            raise InputError(f"--coordinator takes HOST:PORT, not {self.coordinator!r}")

    @property
    def replicas(self) -> int:
        return self.devices * self.processes

    def gpu_numbers(self, on_this_host: int) -> list[int] | None:
        """The GPUs that this rank takes. Neighbouring ranks on one host get different ones."""
        groups = on_this_host // self.devices
        if not groups:
            return None
        first = self.rank % groups * self.devices
        return list(range(first, first + self.devices))
