"""Print the prefix of conda-forge's MLIR, which is installed into the user's cache on first use."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

import rattler

VERSION = "19.1.7"


async def install(prefix: Path) -> None:
    packages = await rattler.solve(
        ["conda-forge"],
        [f"mlir =={VERSION}", "zlib", "zstd-static"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(package.size or 0 for package in packages) // 10**6
    print(f"-- Fetching MLIR {VERSION} ({megabytes} MB) into {prefix}", file=sys.stderr)
    await rattler.install(packages, prefix, cache_dir=prefix.parent / "packages", show_progress=False)


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "tle"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / f"mlir-{VERSION}"
    complete = prefix / ".complete"
    with (cache / "mlir.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            asyncio.run(install(prefix))
            complete.touch()
    print(prefix, flush=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # rattler's threads outlive its calls, and can abort an interpreter that is shutting down.
