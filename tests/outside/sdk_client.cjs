// Lists and calls tools with the official TypeScript SDK, and prints what it saw.
// Usage: sdk_client.cjs MAJOR stdio COMMAND... | MAJOR http URL TOKEN

const [major, transport, first, ...rest] = process.argv.slice(2);
const modules =
  major === "1"
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...modules.map((name) => require(`@modelcontextprotocol/${name}`)));

async function main() {
  const client = new sdk.Client({ name: "test", version: "1" });
  await client.connect(
    transport === "stdio"
      ? new sdk.StdioClientTransport({ command: first, args: rest })
      : new sdk.StreamableHTTPClientTransport(new URL(first), {
          requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } },
        }),
  );
  const { tools } = await client.listTools();
  const result = await client.callTool({
    name: "run_sql",
    arguments: { query: "SELECT sum(x) FROM t" },
  });
  await client.close();
  console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), text: result.content[0].text }));
}

main();
