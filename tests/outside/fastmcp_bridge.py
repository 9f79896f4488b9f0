"""FastMCP's bridge to an API, for the benchmark. Usage: fastmcp_bridge.py DOCUMENT URL PORT"""

import importlib
import json
import sys
from pathlib import Path

import httpx2

# It has an environment of its own, which the type checker does not see.
fastmcp = importlib.import_module("fastmcp")
document, url, port = sys.argv[1:]
client = httpx2.AsyncClient(base_url=url, trust_env=False)
server = fastmcp.FastMCP.from_openapi(json.loads(Path(document).read_text()), client=client)
server.run(
    "http",
    host="127.0.0.1",
    port=int(port),
    stateless_http=True,
    json_response=True,
    log_level="error",
    show_banner=False,
)
