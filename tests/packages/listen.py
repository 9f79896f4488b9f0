"""Prints what the first client of a loopback port sends. Usage: listen.py PORT"""

import socket
import sys

client, _ = socket.create_server(("127.0.0.1", int(sys.argv[1]))).accept()
while data := client.recv(4096):
    print(data.decode(), flush=True)
