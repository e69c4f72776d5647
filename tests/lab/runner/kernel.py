"""Takes a kernel and its modules from the distribution's packages, without installing them."""

import lzma
import re
import shutil
from pathlib import Path

from runner import cache, host
from runner.errors import LabError, note

# In order of preference: Debian 12's newer kernel, Debian's default, Ubuntu's default.
_METAPACKAGES = ("linux-image-6.12-amd64", "linux-image-amd64", "linux-image-generic")

_MODULES = (
    "virtio_pci",
    "virtio_console",
    "virtio_net",
    "9pnet_virtio",
    "9p",
    "dummy",
    "veth",
    "tcp_diag",  # Tells a listener which user a caller on the same host is.
    "sch_netem",
    "sch_tbf",
    "rdma_rxe",
    "rdma_ucm",
)
# Before Linux 6.14, rdma_rxe asks for this one at run time. Later kernels may lack it.
_CHECKSUM_MODULE = "crc32_generic"


def fetch() -> Path:
    """Returns a folder with `vmlinuz` and `modules/`, whose files sort in loading order."""
    return cache.entry("kernel", [name.encode() for name in _METAPACKAGES + _MODULES], _fill)


def _fill(folder: Path, scratch: Path) -> None:
    note("fetching a kernel that has Soft-RoCE; this happens once")
    tree = scratch / "tree"
    for package in _download(scratch):
        host.run("dpkg-deb", "-x", package, tree)
    if (tree / "usr/lib/modules").is_dir() and not (tree / "lib").exists():
        (tree / "lib").symlink_to("usr/lib")
    image = next(tree.glob("boot/vmlinuz-*"), None)
    if image is None:
        raise LabError("the kernel's package holds no boot/vmlinuz-*. See docs/lab.md.")
    shutil.copyfile(image, folder / "vmlinuz")
    (folder / "modules").mkdir()
    for index, module in enumerate(_modules(tree, image.name.removeprefix("vmlinuz-"))):
        name = module.name.partition(".")[0]
        _unpack(module, folder / "modules" / f"{index:03}-{name}.ko")


def _download(scratch: Path) -> list[Path]:
    # Package lists of our own: the system's may be absent or stale, and only root can renew them.
    (scratch / "lists/partial").mkdir(parents=True)
    private = ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    complaint = ""
    try:
        host.run("apt-get", *private, "update")
    except LabError as error:  # One broken source need not be the one that has the kernel.
        complaint = f"\n{error}"

    def parts(package: str) -> list[str]:
        try:
            listing = host.run("apt-cache", *private, "depends", package)
        except LabError:
            return []
        return re.findall(r"Depends: (linux-(?:image|binary|modules(?:-extra)?)-\d\S+)", listing)

    for metapackage in _METAPACKAGES:
        if direct := parts(metapackage):
            packages = {*direct, *(part for package in direct for part in parts(package))}
            host.run("apt-get", *private, "download", *sorted(packages), cwd=scratch)
            return sorted(scratch.glob("*.deb"))
    raise LabError(
        f"apt offers none of {', '.join(_METAPACKAGES)}. "
        f"Check that `apt-get update` reaches the distribution's archive.{complaint}"
    )


def _modules(tree: Path, version: str) -> list[Path]:
    host.run("depmod", "-b", tree, version)
    wanted = list(_MODULES)
    if any(tree.glob(f"lib/modules/{version}/kernel/crypto/{_CHECKSUM_MODULE}.ko*")):
        wanted.insert(0, _CHECKSUM_MODULE)
    # The host's modprobe.d is about the host's kernel, hence -C.
    plan = host.run(
        "modprobe", "-C", "/dev/null", "-d", tree, "-S", version, "--show-depends", "-a", *wanted
    )
    paths = re.findall(r"^insmod (.+\.ko(?:\.\w+)?)", plan, re.MULTILINE)
    return [Path(path) for path in dict.fromkeys(paths)]


def _unpack(module: Path, target: Path) -> None:
    if module.suffix == ".zst":
        host.run("zstd", "-d", module, "-o", target)
    elif module.suffix == ".xz":
        target.write_bytes(lzma.decompress(module.read_bytes()))
    else:
        shutil.copyfile(module, target)
