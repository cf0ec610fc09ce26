"""Debian sysroots for two ARM boards, the SDK's wheel for each, and the qemu command to run it."""

import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORK_DIRECTORY = ROOT / "build" / "arm"
_COMMON_PACKAGES = ("python3.11", "libstdc++6", "tzdata", "libpython3.11-dev", "libgcc-12-dev")
# Without this file, onnxruntime and LiteRT read the host's CPU information and crash.
_CPUINFO = (
    "processor\t: 0\nBogoMIPS\t: 38.40\nFeatures\t: fp asimd evtstrm crc32 cpuid\n"
    "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: "
    "0xd03\nCPU revision\t: 4\n\n"
)


@dataclass(frozen=True)
class Target:
    cpu: str
    qemu: str
    architecture: str
    machine: str
    triplet: str
    compiler_flags: str
    packages: tuple[str, ...]
    wheels: tuple[str, ...]
    backends: tuple[str, ...]

    @property
    def sysroot(self) -> Path:
        return WORK_DIRECTORY / self.architecture

    @property
    def build_directory(self) -> Path:
        return WORK_DIRECTORY / f"build-{self.architecture}"

    def build_sysroot(self) -> None:
        """Build the sysroot with a private apt state, leaving the host's packages unchanged."""
        stamp_path = self.sysroot / "made-from"
        apt_directory = WORK_DIRECTORY / f"apt-{self.architecture}"
        stamp = repr((_COMMON_PACKAGES, self))
        if stamp_path.exists() and stamp_path.read_text() == stamp:
            return
        print(f"Making the {self.architecture} sysroot.", file=sys.stderr)
        shutil.rmtree(self.sysroot, ignore_errors=True)
        shutil.rmtree(self.build_directory, ignore_errors=True)
        for directory in (
            apt_directory / "lists/partial",
            apt_directory / "archives/partial",
            self.sysroot / "proc",
        ):
            directory.mkdir(parents=True, exist_ok=True)
        (apt_directory / "status").touch()
        settings = {
            "APT::Architecture": self.architecture,
            "APT::Architectures": self.architecture,
            "APT::Sandbox::User": os.environ.get("USER", "root"),
            "Dir::State": apt_directory,
            "Dir::State::status": apt_directory / "status",
            "Dir::Cache": apt_directory,
        }
        apt_command = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        subprocess.run([*apt_command, "update"], check=True, stdout=sys.stderr)
        packages = [*_COMMON_PACKAGES, *self.packages]
        subprocess.run(
            [*apt_command, "install", "-dy", "--no-install-recommends", *packages],
            check=True,
            stdout=sys.stderr,
        )
        for package in (apt_directory / "archives").glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, self.sysroot], check=True)
        # The linker would follow an absolute symbolic link out of the sysroot.
        for path in list(self.sysroot.glob("usr/lib/*/*.so")):
            if path.is_symlink() and (link_target := path.readlink()).is_absolute():
                path.unlink()
                path.symlink_to(self.sysroot / link_target.relative_to("/"))
        (self.sysroot / "proc/cpuinfo").write_text(_CPUINFO)
        platforms = [f"--platform=manylinux_2_{minor}_{self.machine}" for minor in (17, 27, 28, 34)]
        pip_arguments = [
            "pip",
            "install",
            "-qq",
            "--no-deps",
            "--python-version=3.11",
            f"--target={self.sysroot / 'wheels'}",
        ]
        subprocess.run([sys.executable, "-m", *pip_arguments, *platforms, *self.wheels], check=True)
        stamp_path.write_text(stamp)

    def install_sdk(self) -> None:
        """Cross-build the wheel with the host's Python 3.11, clang and lld, and install it."""
        print(f"Building the {self.machine} wheel.", file=sys.stderr)
        platform = f"linux_{self.machine}"
        config_path = self.build_directory / "setuptools.cfg"
        site_directory = self.build_directory / "site"
        self.build_directory.mkdir(exist_ok=True)
        config_path.write_text(
            f"[build]\nbuild_base = {self.build_directory}\n[bdist_wheel]\nplat_name = {platform}\n"
        )
        compiler = f"clang --target={self.triplet} --sysroot={shlex.quote(str(self.sysroot))}"
        settings = {
            "CC": compiler,
            # The sysroot's headers and libraries precede the host's, which setuptools adds.
            "CFLAGS": f"{self.compiler_flags} -I=/usr/include/python3.11",
            "LDFLAGS": f"-fuse-ld=lld -L=/usr/lib/{self.triplet} -L=/lib/{self.triplet}",
            "LDSHARED": f"{compiler} -shared",
            "PIP_BUILD_CONSTRAINT": (ROOT / "constraints.txt").as_uri(),
            "DIST_EXTRA_CONFIG": str(config_path),
            "SETUPTOOLS_EXT_SUFFIX": f".cpython-311-{self.triplet}.so",
        }
        for path in self.build_directory.glob("*.whl"):
            path.unlink()
        pip = [
            sys.executable,
            "-m",
            "pip",
            "-q",
            "--python",
            shutil.which("python3.11") or "python3.11",
        ]
        subprocess.run(
            [*pip, "wheel", "--no-deps", "-w", self.build_directory, ROOT],
            env=os.environ | settings,
            check=True,
        )
        (wheel_path,) = self.build_directory.glob("*.whl")
        shutil.rmtree(site_directory, ignore_errors=True)
        options = ["--no-deps", f"--platform={platform}", f"--target={site_directory}", "-q"]
        subprocess.run([*pip, "install", *options, wheel_path], check=True)

    def run_python(
        self, *arguments: object, plugin: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        libraries = [*self.sysroot.glob("usr/lib/*/blas"), *self.sysroot.glob("usr/lib/*/lapack")]
        settings = {
            "PYTHONHOME": self.sysroot / "usr",
            "PYTHONPATH": f"{self.build_directory / 'site'}:{self.sysroot / 'wheels'}",
            "PYTHONPYCACHEPREFIX": WORK_DIRECTORY / "bytecode",
            "PYTHONHASHSEED": 0,
            "OPENBLAS_NUM_THREADS": 1,
            "QEMU_SET_ENV": f"LD_LIBRARY_PATH={':'.join(map(str, libraries))}",
        }
        qemu_command = [
            shutil.which(self.qemu) or self.qemu,
            "-cpu",
            self.cpu,
            "-L",
            self.sysroot,
            *(["-plugin", plugin] if plugin else []),
        ]
        command = [*qemu_command, self.sysroot / "usr/bin/python3.11", *arguments]
        environment = {key: str(value) for key, value in settings.items()}
        process = subprocess.run(
            list(map(str, command)), env=environment, capture_output=True, text=True
        )
        if process.returncode:
            raise SystemExit(f"Python failed on the emulated {self.cpu}:\n{process.stderr[-2000:]}")
        return process


A53 = Target(
    "cortex-a53",
    "qemu-aarch64",
    "arm64",
    "aarch64",
    "aarch64-linux-gnu",
    "-march=armv8-a",
    (),
    ("numpy==2.4.6", "onnxruntime==1.32.0", "ai-edge-litert==2.4.1"),
    ("numpy", "onnx", "tflite"),
)
A7 = Target(
    "cortex-a7",
    "qemu-arm",
    "armhf",
    "armv7l",
    "arm-linux-gnueabihf",
    "-march=armv7-a -mfpu=neon",
    ("python3-numpy", "libatomic1"),
    ("tflite-runtime==2.14.0",),
    ("numpy", "tflite"),
)
BOARDS = (A53, A7)


def prepare_boards() -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(Target.build_sysroot, BOARDS))
    # One at a time: the builds share the generated C files, and each uses every processor.
    for target in BOARDS:
        target.install_sdk()
