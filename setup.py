"""Builds the extension: each ISA's kernels with that ISA's flags, in parallel, when changed."""

import configparser
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("csrc/kernels/targets")
INCLUDES = ["include", "csrc"]
# The C library knows nothing of Python, so one set of objects serves every version.
OBJECTS = Path("build/objects", sysconfig.get_platform())


def choose_compiler() -> None:
    """Defaults for the variables that setuptools reads."""
    if sys.platform == "win32" and "CC" not in os.environ:
        # MSVC has no vector extensions, and GCC misaligns AVX's spills. This is Clang on mingw-w64.
        import ziglang

        zig = Path(ziglang.__file__).with_name("zig.exe").as_posix()
        os.environ["CC"] = f'"{zig}" cc -target x86_64-windows-gnu'
    elif sys.platform == "darwin":
        # A universal Python would compile for two CPUs at once, and no ISA's flags suit both.
        os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")


def read_flags() -> dict[str, list[str]]:
    parser = configparser.ConfigParser()
    parser.read_string("[flags]\n" + Path("csrc/flags.mk").read_text())
    return {name: value.split() for name, value in parser["flags"].items()}


def kernels_of(isa: str) -> list[Path]:
    endings = (".c", "_f??.c", "_norm*.c")
    return [path for ending in endings for path in sorted(KERNELS.glob(isa + ending))]


def is_current(target: Path, command: list[str]) -> bool:
    """Whether this command made `target`, after the last change to anything that it includes."""
    try:
        made = target.stat().st_mtime
        inputs = target.with_suffix(".d").read_text().replace("\\\n", " ").split()[1:]
        same_command = target.with_suffix(".command").read_text() == shlex.join(command)
        return same_command and all(os.stat(name).st_mtime <= made for name in inputs)
    except FileNotFoundError:
        return False


class BuildKernels(build_ext):
    def initialize_options(self) -> None:
        super().initialize_options()
        if sys.platform == "win32":
            self.compiler = "mingw32"

    def cc(self) -> list[str]:
        """With the user's flags, but not Python's: its -fwrapv slows inner loops."""
        given = " ".join(os.environ.get(name, "") for name in ("ARCHFLAGS", "CPPFLAGS", "CFLAGS"))
        return [*self.compiler.linker_exe, *shlex.split(given)]

    def accepts(self, flags: list[str]) -> bool:
        """Clang may only warn of a flag for another CPU."""
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("int main(void) { return 0; }\n")
            command = [*self.cc(), *flags, "-c", str(probe), "-o", str(probe.with_suffix(".o"))]
            return subprocess.run([*command, "-Werror"], capture_output=True).returncode == 0

    def compile(self, source: Path, flags: list[str]) -> str:
        target = (OBJECTS / source).with_suffix(".o")
        command = [*self.cc(), *flags, "-MMD", "-c", str(source), "-o", str(target)]
        if self.force or not is_current(target, command):
            target.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(command, check=True)
            target.with_suffix(".command").write_text(shlex.join(command))
        return str(target)

    def build_extension(self, ext: Extension) -> None:
        flags = read_flags()
        isas = [isa for isa in flags["isas"] if self.accepts(flags[f"flags_{isa}"])]
        common = [*flags["flags"], "-O3", "-g0", "-fPIC", *(f"-I{path}" for path in INCLUDES)]
        common += [flag for flag in flags["optional"] if self.accepts([flag])]
        common += [f"-DBUILT_{part}" for part in isas]
        sources = {
            source: common + flags.get(f"flags_{isa}", [])
            for isa in [*isas, "generic"]
            for source in kernels_of(isa)
        }
        for pattern in ("csrc/*/*.c", "csrc/solvers/*/*.c", "pyconv/_native/xla/*.c"):
            sources |= dict.fromkeys(sorted(Path().glob(pattern)), common)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(self.compile, sources, sources.values()))
        ext.extra_objects = ext.depends = objects
        if sys.platform == "linux":
            ext.extra_link_args = flags["libraries_linux"]
        super().build_extension(ext)


extension = Extension(
    "pyconv._native.extension",
    ["pyconv/_native/extension.pyx"],
    include_dirs=[*INCLUDES, "pyconv/_native/xla", numpy.get_include()],
    extra_compile_args=["-O2", "-g0"],
    # Python 3.11's header defines this for MSVC alone, and without it takes sizes as 32 bits.
    define_macros=[("MS_WIN64", "")] if sys.platform == "win32" else [],
)
choose_compiler()
setup(
    ext_modules=cythonize([extension], build_dir="build/cython", language_level=3),
    cmdclass={"build_ext": BuildKernels},
)
