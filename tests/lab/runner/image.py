"""What a guest boots from."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from runner import cache, host, kernel


@dataclass(frozen=True)
class Image:
    kernel: Path
    initramfs: Path


def prepare() -> Image:
    fetched = kernel.fetch()
    programs = {
        "busybox": Path(host.find("busybox")).read_bytes(),
        "init": Path(__file__).with_name("init.sh").read_bytes(),
    }

    def fill(folder: Path, scratch: Path) -> None:
        shutil.copytree(fetched / "modules", scratch / "modules")
        for name, content in programs.items():
            (scratch / name).write_bytes(content)
            (scratch / name).chmod(0o755)
        names = "".join(f"{path.relative_to(scratch)}\n" for path in sorted(scratch.rglob("*")))
        archive = folder / "initramfs"
        host.run("cpio", "-o", "-H", "newc", "-R", "0:0", "-O", archive, cwd=scratch, stdin=names)

    packed = cache.entry("initramfs", [fetched.name.encode(), *programs.values()], fill)
    return Image(fetched / "vmlinuz", packed / "initramfs")
