"""A board on a pty that answers each line in capitals. Usage: echo_board.py LINK"""

import os
import sys

board, console = os.openpty()
os.symlink(os.ttyname(console), sys.argv[1])
for line in os.fdopen(board, "r"):
    os.write(board, line.upper().encode())
