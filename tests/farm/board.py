"""A virtual board: U-Boot in QEMU on a pty that outlasts power cycles, with a REST power switch.

Usage: board.py FOLDER PORT
"""

import os
import subprocess
import sys
import termios
import tty
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

folder, port = Path(sys.argv[1]), int(sys.argv[2])
QEMU = (
    "qemu-system-aarch64 -M virt -cpu cortex-a57 -m 256 -display none -monitor none -serial stdio"
    " -bios /usr/lib/u-boot/qemu_arm64/u-boot.bin"
    " -drive if=pflash,format=raw,index=1,file=env.img"
    " -drive if=none,id=d,format=raw,file=disk.img -device virtio-blk-device,drive=d"
    " -netdev user,id=n,restrict=on,tftp=../tftp -device virtio-net-device,netdev=n"
)
board_end, host_end = os.openpty()
tty.setraw(host_end)
running: list[subprocess.Popen[bytes]] = []


class Switch(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"1" if running else b"0")

    def do_PUT(self) -> None:
        is_on = self.rfile.read(int(self.headers["Content-Length"])) == b"1"
        if is_on and not running:
            # What was typed at a board that was off is lost.
            termios.tcflush(board_end, termios.TCIFLUSH)
            qemu = subprocess.Popen(QEMU.split(), cwd=folder, stdin=board_end, stdout=board_end)
            running.append(qemu)
        elif running and not is_on:
            running[0].kill()
            running.pop().wait()
        self.do_GET()


for image in ("env.img", "disk.img"):
    with open(folder / image, "wb") as blank:
        blank.truncate(64 << 20)
server = HTTPServer(("127.0.0.1", port), Switch)
(folder / "tty").symlink_to(os.ttyname(host_end))
server.serve_forever()
