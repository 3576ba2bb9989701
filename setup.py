"""Builds the extension: each ISA's kernels with that ISA's flags, in parallel, when changed."""

import configparser
import os
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("csrc/kernels/targets")
INCLUDES = ["include", "csrc"]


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
        inputs = shlex.split(target.with_suffix(".d").read_text().replace("\\\n", " "))[1:]
        same_command = target.with_suffix(".command").read_text() == shlex.join(command)
        return same_command and all(os.stat(name).st_mtime <= made for name in inputs)
    except FileNotFoundError:
        return False


class BuildKernels(build_ext):
    def accepts(self, flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            command = [*self.compiler.linker_exe, *flags, "-xc", "-", "-o", f"{folder}/probe"]
            program = b"int main(void) { return 0; }"
            return subprocess.run(command, input=program, capture_output=True).returncode == 0

    def compile(self, source: Path, flags: list[str]) -> str:
        target = Path(self.build_temp, source).with_suffix(".o")
        command = [*self.compiler.compiler_so, *flags, "-MMD", "-c", str(source), "-o", str(target)]
        if self.force or not is_current(target, command):
            target.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(command, check=True)
            target.with_suffix(".command").write_text(shlex.join(command))
        return str(target)

    def build_extension(self, ext: Extension) -> None:
        flags = read_flags()
        isas = [isa for isa in flags["isas"] if self.accepts(flags[f"flags_{isa}"])]
        # Python's own flags ask for debug information and for -fwrapv, which slows inner loops.
        common = [*flags["flags"], "-O3", "-g0", "-fno-wrapv", *(f"-I{path}" for path in INCLUDES)]
        common += [flag for flag in flags["optional"] if self.accepts(["-Werror", flag])]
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
        ext.extra_link_args = flags["libraries_linux"]
        super().build_extension(ext)


extension = Extension(
    "pyconv._native.extension",
    ["pyconv/_native/extension.pyx"],
    include_dirs=[*INCLUDES, "pyconv/_native/xla", numpy.get_include()],
    extra_compile_args=["-O2", "-g0"],
)
setup(
    ext_modules=cythonize([extension], build_dir="build/cython", language_level=3),
    cmdclass={"build_ext": BuildKernels},
)
