"""For work on the compiler: ``TLE_DUMP`` saves each stage's IR, and ``TLE_OVERRIDE`` puts an edited one back."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tle_codegen import pipeline
from tle_codegen.errors import CompileError, SetupError
from tle_codegen.target import Artifact, KernelSource, Options, Target


class Stages:
    """The files of one specialisation on one target, which are called ``<kernel>.<digest>.<stage>``."""

    def __init__(self, source: KernelSource, target: Target, specialization: str) -> None:
        self.source = source
        self.target = target
        self.stem = f"{source.name}.{hashlib.sha256(f'{target.name}{specialization}'.encode()).hexdigest()[:8]}"

    def with_override(self, options: Options) -> Options:
        """The options, with ``ir_override`` naming the file that replaces a stage of this kernel, if one does."""
        setting = os.environ.get("TLE_OVERRIDE")
        if setting and Path(setting).stem in (self.stem, self.source.name):
            options = {**options, "ir_override": setting}
        if "ir_override" in options:
            path, stages = Path(options["ir_override"]), self.target.replaceable_stages
            if not path.is_file():
                raise SetupError(f"there is no file {path} to replace a stage with")
            if path.suffix[1:] not in stages:
                choice = f"only {', '.join(stages)}" if stages else "no stage"
                raise CompileError(
                    f"{self.target.name} can have {choice} replaced, not {path.name}", self.source.location
                )
        return options

    @contextmanager
    def dumping_passes(self) -> Iterator[bool]:
        """Yields whether the IR after each pass is saved, in which case a cached kernel will not do."""
        folder = os.environ.get("TLE_DUMP")
        with pipeline.dumping_passes(Path(folder, "passes", self.stem) if folder else None):
            yield bool(folder)

    def dump(self, artifact: Artifact) -> None:
        if folder := os.environ.get("TLE_DUMP"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            for stage, text in artifact.asm.items():
                file = Path(folder, f"{self.stem}.{stage}")
                if file.resolve() != Path(os.environ.get("TLE_OVERRIDE", "")).resolve():  # keep the author's edits
                    file.write_text(text, encoding="utf-8")
