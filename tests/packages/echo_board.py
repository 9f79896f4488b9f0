"""A board on a pty that echoes in capitals. Usage: echo_board.py LINK"""

import os
import sys

board, console = os.openpty()
os.symlink(os.ttyname(console), sys.argv[1])
while typed := os.read(board, 4096):
    os.write(board, typed.upper())
