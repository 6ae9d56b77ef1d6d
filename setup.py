"""Compiles `thsub_engine/_core`. THSUB_CHECKED=1 adds bounds checks, ASan and UBSan."""

import copy
import os
import shutil
import sys
import sysconfig
from fnmatch import fnmatch
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("thsub_engine/_core")
CHECKED = os.environ.get("THSUB_CHECKED") == "1"
GENERATED = "build/checked" if CHECKED else "build/generated"
SHARED_UTILITY = "thsub_engine._core._utility"

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=undefined"] if CHECKED else []
# Block scans vectorise only at -O3, and a fused multiply-add would change a score's bits.
OPTIMISE = ["-O1", "-g1", "-D_GLIBCXX_ASSERTIONS"] if CHECKED else ["-O3", "-g0"]
FLAGS = ["-std=c++17", "-ffp-contract=off", "-pthread", "-Wno-psabi", *OPTIMISE, *SANITIZERS]
FLAGS += ["-fno-plt"] if sys.platform == "linux" else []  # spares each call into Python a jump

# On x86-64 these modules are built a second time, and `util/instruction_set.pyx` chooses at run time. They are
# those with vector types, or with loops that vectorise on Arm but not on the baseline.
AVX2_MODULES = [
    "pareto/*",
    "operators/dominance/*",
    "operators/nearby/*",
    "operators/topk/*",
    "operators/sums/exact_sum",
    "cluster/dominating_queries",
    "cluster/threshold_filter",
    "intervals/*",
    "store/derived",
    "util/sorting",
    "window/clock",
]
AVX2_FLAGS = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
BUILDS_AVX2 = sysconfig.get_platform().endswith("x86_64")

# Parsing these takes about a fifth of a module's compilation.
COMMON_HEADER = "#define PY_SSIZE_T_CLEAN\n" + "".join(
    f"#include <{name}>\n"
    for name in [
        "Python.h",
        "algorithm",
        "atomic",
        "cmath",
        "ios",
        "mutex",
        "numeric",
        "stdexcept",
        "utility",
        "vector",
    ]
)

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}


class IncrementalBuild(build_ext):
    """Keeps objects between in-place builds, editable installs too, so that only what is stale is compiled."""

    def finalize_options(self) -> None:
        super().finalize_options()
        # Set here because an editable install makes the command anew, without the options of `setup`.
        self.parallel = self.parallel or os.cpu_count()

    def run(self) -> None:
        if self.inplace:
            self.build_temp, self.build_lib = f"build/objects-{sys.implementation.cache_tag}", "build/extensions"
        super().run()

    def build_extensions(self) -> None:
        """Precompile the headers that every module includes, and start with the largest modules."""
        precompiled = {kind: self._precompile(kind) for kind in ["baseline", "avx2"][: 1 + BUILDS_AVX2]}
        for module in self.extensions:
            if module.language == "c++":
                module.extra_compile_args = precompiled["avx2" if ".avx2." in module.name else "baseline"]
        self.extensions.sort(key=lambda module: -os.path.getsize(module.sources[0]))
        super().build_extensions()

    def copy_extensions_to_source(self) -> None:
        for module in self.extensions:
            Path(*module.name.split(".")[:-1]).mkdir(parents=True, exist_ok=True)  # `avx2/` is not in the source
        super().copy_extensions_to_source()

    def _precompile(self, kind: str) -> list[str]:
        """Precompile the common header for one instruction set, and return the flags that use it."""
        header = Path(self.build_temp, f"{kind}.h").resolve()
        flags = FLAGS + (AVX2_FLAGS if kind == "avx2" else [])
        if not Path(f"{header}.gch").exists() or header.read_text() != COMMON_HEADER:
            header.parent.mkdir(parents=True, exist_ok=True)
            header.write_text(COMMON_HEADER)
            includes = [f"-I{folder}" for folder in self.compiler.include_dirs]
            self.spawn(
                [*self.compiler.compiler_so_cxx, *flags, *includes, "-xc++-header", str(header), "-o", f"{header}.gch"]
            )
        return [*flags, "-include", str(header)]


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        depends=["setup.py", *map(str, CORE.rglob("*.h"))],
        include_dirs=[str(CORE), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
        extra_link_args=["-pthread", *SANITIZERS],
    )


def for_avx2(module: Extension) -> list[Extension]:
    """Return the second build of a cythonized module, if it has one."""
    path = module.name.removeprefix("thsub_engine._core.").replace(".", "/")
    if not (BUILDS_AVX2 and any(fnmatch(path, pattern) for pattern in AVX2_MODULES)):
        return []
    twin, source = copy.copy(module), Path(module.sources[0])
    twin.name = module.name.replace("._core.", "._core.avx2.")
    twin.sources = [shutil.copy2(source, str(source.with_suffix(".avx2.cpp")))]  # an object file is named by its source
    return [twin]


modules = [extension(source) for source in sorted(CORE.rglob("*.pyx"))]
modules.append(Extension(SHARED_UTILITY, [str(CORE / "_utility.c")], extra_compile_args=["-g0"]))
modules = cythonize(
    modules,
    build_dir=GENERATED,
    compiler_directives=DIRECTIVES,
    nthreads=os.cpu_count() if sys.platform == "linux" and sys.version_info < (3, 14) else 0,  # needs fork
    shared_utility_qualified_name=SHARED_UTILITY,
)
modules += [twin for module in modules for twin in for_avx2(module)]
setup(ext_modules=modules, cmdclass={"build_ext": IncrementalBuild})
