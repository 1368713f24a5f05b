"""Run with `lit mlir_ext/test`, once the native library is built."""
# ruff: noqa: F821 (lit defines `config`)

import os
import platform
import sysconfig
from pathlib import Path

import lit.formats

root = Path(__file__).parents[2]
tools = [root / "codegen/tle_codegen/native/bin", sysconfig.get_path("scripts"), os.environ["PATH"]]

config.name = "TLE"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_exec_root = str(root / "build/lit")
config.environment["PATH"] = os.pathsep.join(map(str, tools))
config.substitutions.append(("FileCheck", "filecheck"))
config.available_features.add(platform.machine())
