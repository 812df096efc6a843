"""Builds the native core. It uses no Python API, so it is a plain shared library and the wheel has no ABI tag."""

import os
import shlex
import shutil
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

if sys.platform != "linux":
    raise SystemExit(f"tfbridge runs on Linux only, and this is {sys.platform}. Use a Linux container, or WSL2.")


class BuildCore(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or 2  # The two libraries side by side.

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        if not shutil.which(compiler[0]):
            raise SystemExit(
                f"tfbridge needs a C++17 compiler and found no '{compiler[0]}'. "
                "Install one (on Debian or Ubuntu: apt-get install g++), or name yours in CXX."
            )
        target = self.get_ext_fullpath(ext.name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        flags = ["-std=c++17", "-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"]
        self.spawn(
            [*compiler, *flags, *shlex.split(os.environ.get("CXXFLAGS", "")), *ext.sources, "-ldl", "-o", target]
        )


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", sysconfig.get_platform().replace("-", "_").replace(".", "_")


core = Extension("tfbridge.native.libtfbridge", sorted(glob("bridge/native/*.cc")), depends=glob("bridge/native/*.h"))
ops = Extension(
    "tfbridge.native.libtfbridge_ops", sorted(glob("bridge/native/fused/*.cc")), depends=glob("bridge/native/fused/*.h")
)
setup(ext_modules=[core, ops], cmdclass={"build_ext": BuildCore, "bdist_wheel": AnyPythonWheel})
