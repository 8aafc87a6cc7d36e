"""Whether this PyTorch can use the host's GPUs, and if not, why. PyTorch itself only answers no, or crashes later."""

import os
import re
import warnings
from pathlib import Path

import torch

_DRIVER_FILE = Path("/dev/nvidiactl")
_HOSTS_WITHOUT_GPU = ("Found no NVIDIA driver", "GPUs are available", "stub library")
_REMEDY = "install a build of PyTorch that suits it, from pytorch.org"


def driver_fault() -> str | None:
    """Why CUDA does not start on a host that has a driver. None if it starts, or if there is no GPU or it is hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not torch.backends.cuda.is_built():
        has_driver = _DRIVER_FILE.exists()
        return f"This host has an NVIDIA driver, and PyTorch is built without CUDA: {_REMEDY}." if has_driver else None
    try:
        # `is_available` swallows this error, and warns only once in a process.
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except RuntimeError as error:
        if any(sign in str(error) for sign in _HOSTS_WITHOUT_GPU):
            return None
        if found := re.search(r"too old \(found version (\d+)\)", str(error)):
            major, minor = divmod(int(found[1]) // 10, 100)
            return (
                f"The NVIDIA driver is too old for PyTorch {torch.__version__}: it runs CUDA {major}.{minor}, and this "
                f"build needs CUDA {torch.version.cuda}. Update the driver, or {_REMEDY}."
            )
        return f"CUDA does not start, so check the driver with nvidia-smi. PyTorch says: {str(error).splitlines()[0]}"
    return None


def card_fault(index: int) -> str | None:
    """Why no kernel would run on this GPU."""
    built, card = torch.cuda.get_arch_list(), torch.cuda.get_device_properties(index)
    kinds = {_code_for(name, (card.major, card.minor)) for name in built}
    # AMD's builds name their cards in another way.
    if torch.version.hip or not built or "sm" in kinds or ("compute" in kinds and _runs_a_kernel(index)):
        return None
    return (
        f"PyTorch {torch.__version__} has no kernels for GPU {index}, {card.name}, whose compute capability is "
        f"{card.major}.{card.minor}. It is built for {', '.join(built)}. Choose another GPU with CUDA_VISIBLE_DEVICES, "
        f"or {_REMEDY}."
    )


def _code_for(name: str, capability: tuple[int, int]) -> str | None:
    """`sm` for machine code that the card runs, and `compute` for PTX that the driver can compile for it.

    Machine code serves later minor versions, and PTX all later versions. The suffix `a` ties either to one version,
    and `f` to one major version.
    """
    if not (found := re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", name)):
        return None
    kind, target, suffix = found[1], (int(found[2]), int(found[3])), found[4]
    if suffix == "a":
        return kind if capability == target else None
    is_tied = kind == "sm" or suffix == "f"
    return kind if capability >= target and (capability[0] == target[0] or not is_tied) else None


def _runs_a_kernel(index: int) -> bool:
    """A driver of an earlier minor version of CUDA starts, but cannot compile the later version's PTX."""
    try:
        return torch.ones(1, device=torch.device("cuda", index)).add(1).item() == 2
    except RuntimeError:
        return False
