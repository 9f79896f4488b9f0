"""A stdio MCP server with the conformance suite's fixtures, and tools that misbehave on request."""

import ctypes
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
SYS_OPEN = 2


def text(words: object) -> Json:
    return {"type": "text", "text": str(words)}


def send(message: Json) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
EMBEDDED = {
    "type": "resource",
    "resource": {"uri": "test://e", "mimeType": "text/plain", "text": "e"},
}
TOOLS: dict[str, list[Json]] = {
    "test_simple_text": [text("plain")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}],
    "test_embedded_resource": [EMBEDDED],
    "test_multiple_content_types": [text("mixed"), IMAGE, EMBEDDED],
    "test_error_handling": [text("it failed")],
    "test_tool_with_progress": [text("done")],
    "act": [],
}
PROMPTS: dict[str, Json] = {
    "test_simple_prompt": text("plain"),
    "test_prompt_with_arguments": {},
    "test_prompt_with_embedded_resource": EMBEDDED,
    "test_prompt_with_image": IMAGE,
}
PROMPT_ARGUMENTS = {
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
}


def grow(name: str) -> None:
    TOOLS[name] = [text("new")]
    send({"method": "notifications/tools/list_changed"})


ACTS: dict[str, Callable[[str], object]] = {
    "read": lambda path: Path(path).read_text(),
    "write": lambda path: Path(path).write_text("x"),
    "open_as_musl": lambda path: os.close(ctypes.CDLL(None).syscall(SYS_OPEN, path.encode(), 0)),
    "unix": lambda path: socket.socket(socket.AF_UNIX).connect(path),
    "tcp": lambda port: socket.socket().connect(("127.0.0.1", int(port))),
    "signal": lambda pid: os.kill(int(pid), 0),
    "leave": lambda _: os.setpgid(0, 0),
    "held": lambda _: [fd for fd in range(3, 64) if os.path.exists(fd)],
    "env": lambda _: dict(os.environ),
    "child": lambda _: subprocess.Popen(["sleep", "600"]).pid,
    "print": lambda count: print("x" * int(count)),
    "complain": lambda name: print(os.environ[name], file=sys.stderr),
    "fill": lambda count: "SKU-" * int(count),
    "crash": lambda _: os._exit(3),
    "grow": grow,
}


def call(params: Json) -> Json:
    name = params["name"]
    if name == "act":
        try:
            return {"content": [text(ACTS[params["arguments"]["act"]](params["arguments"]["on"]))]}
        except OSError as cause:
            return {"content": [text(cause)], "isError": True}
    if name == "test_tool_with_progress":
        for done in (0, 50, 100):
            progress = {
                "progressToken": params["_meta"]["progressToken"],
                "progress": done,
                "total": 100,
            }
            send({"method": "notifications/progress", "params": progress})
            time.sleep(0.2)
    return {"content": TOOLS[name], "isError": name == "test_error_handling"}


def read(params: Json) -> Json:
    body = {"blob": IMAGE["data"]} if "binary" in params["uri"] else {"text": params["uri"]}
    return {"contents": [{"uri": params["uri"], "mimeType": "text/plain", **body}]}


METHODS: dict[str, Callable[[Json], Json]] = {
    "initialize": lambda _: {
        "protocolVersion": "2024-11-05",
        "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
        "serverInfo": {"name": "fixture", "version": "1"},
    },
    "tools/list": lambda _: {
        "tools": [
            {
                "name": name,
                "description": name,
                "inputSchema": {"type": "object"},
                "annotations": {"readOnlyHint": True},
            }
            for name in TOOLS
        ]
    },
    "tools/call": call,
    "prompts/list": lambda _: {
        "prompts": [
            {
                "name": name,
                "description": name,
                "arguments": [{"name": a} for a in PROMPT_ARGUMENTS.get(name, [])],
            }
            for name in PROMPTS
        ]
    },
    "prompts/get": lambda p: {
        "messages": [{"role": "user", "content": PROMPTS[p["name"]] or text(p["arguments"])}]
    },
    "resources/list": lambda _: {
        "resources": [{"uri": f"test://static-{kind}", "name": kind} for kind in ("text", "binary")]
    },
    "resources/templates/list": lambda _: {
        "resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "data"}]
    },
    "resources/read": read,
}

print("A banner, as many servers have.")
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    if "id" not in request:
        print(request["method"], file=sys.stderr)
    elif request["method"] not in METHODS:
        send({"id": request["id"], "error": {"code": -32601, "message": "Unknown method"}})
    elif params.get("arguments", {}).get("act") != "hang":
        send({"id": request["id"], "result": METHODS[request["method"]](params)})
