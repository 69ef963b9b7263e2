"""Builds the library, and cffi's declarations from its header, into the wheel."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import cffi
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def declarations(header: str) -> str:
    """The header without what cffi cannot read: all directives but plain numbers, and the C++ guards."""
    header = re.sub(r"#ifdef __cplusplus.*?#endif[^\n]*", "", header, flags=re.DOTALL)
    header = re.sub(r"^#(?!define \w+ \d+$).*", "", header, flags=re.MULTILINE)
    return header.replace("POOL_MUST_USE", "")


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).parent.parent
        out = root / "target" / "release"
        subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", out.parent], cwd=root, check=True)
        ffi = cffi.FFI()
        ffi.cdef(declarations((root / "include" / "futuretask.h").read_text()))
        ffi.set_source("_declarations", None)
        ffi.emit_python_code(str(out / "_declarations.py"))

        library = out / ("libfuturetask.dylib" if sys.platform == "darwin" else "libfuturetask.so")
        build_data["force_include"][str(library)] = "futuretask/libfuturetask.so"
        build_data["force_include"][str(out / "_declarations.py")] = "futuretask/_declarations.py"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
