"""Installed packages that cannot work together. Only metadata is read, since importing them may be what fails."""

from __future__ import annotations

import importlib.metadata

_CPU_TORCH = "--index-url https://download.pytorch.org/whl/cpu"


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def triton_ascend_conflict() -> str | None:
    if not (version := version_of("triton-ascend")):
        return None
    return (
        f"triton-ascend {version} is installed, and it owns the same files as the stock Triton that TLE needs, so "
        "whichever came later has overwritten the other. Give TLE a virtual environment of its own, and mend this one "
        f"with `pip uninstall triton && pip install --force-reinstall --no-deps triton-ascend=={version}`"
    )


def torch_npu_conflict() -> str | None:
    """Why ``torch_npu`` is missing, or does not suit the installed torch."""
    torch, torch_npu = version_of("torch") or "", version_of("torch-npu")
    release = (torch_npu or torch).partition("+")[0].partition(".post")[0]
    requirements = importlib.metadata.requires("torch") or () if torch else ()
    is_for_gpus = any(name.startswith(("nvidia-", "cuda-")) for name in requirements) and "+cpu" not in torch
    install = f"`pip install torch=={release}+cpu {_CPU_TORCH}`"
    if torch_npu is None:
        return (
            f"torch_npu is missing: run {install + ', then ' if is_for_gpus else ''}`pip install torch-npu=={release}`"
        )
    if is_for_gpus:
        return f"torch_npu refuses a torch that was built for GPUs, as {torch} was: run {install}"
    if release.split(".")[:2] != torch.split(".")[:2]:
        return f"torch-npu {torch_npu} does not suit torch {torch}: run {install}"
    return None
