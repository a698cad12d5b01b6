"""Where the times were taken."""

import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch


def machine() -> str:
    parts = [_processor(), f"{torch.get_num_threads()} thread(s)"]
    if torch.cuda.is_initialized():
        parts.append(torch.cuda.get_device_name())
    return ", ".join([*parts, f"torch {torch.__version__}"])


@cache
def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
