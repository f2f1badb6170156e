// npm install apache-arrow; node client.mjs [URL]
import { tableFromArrays, tableFromIPC, tableToIPC } from "apache-arrow";

const url = process.argv[2] ?? "http://127.0.0.1:8000";
const table = tableFromArrays({
  alpha: Float64Array.of(0.5, 2),
  x: Float64Array.of(0.1, 3),
});
const reply = await fetch(`${url}/v1/ops/standard_gamma_grad`, {
  method: "POST",
  headers: { "Content-Type": "application/vnd.apache.arrow.stream" },
  body: tableToIPC(table),
});
if (!reply.ok) throw new Error((await reply.json()).detail);
const { float64, shape } = tableFromIPC(await reply.arrayBuffer()).getChild("out").get(0);
console.log(JSON.stringify({ shape: [...shape].map(Number), values: [...float64] }));
