"""Uses two other people's FairCom clients on the test double, and prints what they saw.

Usage: faircom_clients.py PORT USERNAME PASSWORD
"""

import json
import sys

import json_action_client  # type: ignore[import-untyped]
from sqlalchemy import create_engine, text

port, username, password = sys.argv[1:]
seen: dict[str, object] = {}

client = json_action_client.JsonActionClient(f"http://127.0.0.1:{port}/api")
client.login(username, password)
request = client.build_basic_request("db", "getRecordsUsingSQL")
request["params"] = {"sql": "SELECT * FROM assets"}
seen["default_rows"] = len(client.post_json(request)["result"]["data"])
request["params"] = {"sql": "SELECT * FROM nosuch"}
try:
    client.post_json(request)
except json_action_client.JsonActionApiError as error:
    seen["error_code"] = error.error_code
client.logout()

with create_engine(f"faircom://{username}:{password}@127.0.0.1:{port}/faircom").connect() as sql:
    query = text("SELECT TOP 2 SKIP 1 name FROM assets WHERE id > :least ORDER BY id")
    seen["names"] = list(sql.execute(query, {"least": 1}).scalars())
    sql.execute(text("INSERT INTO raw_events VALUES (9, 'z')"))
    sql.commit()

print(json.dumps(seen))
