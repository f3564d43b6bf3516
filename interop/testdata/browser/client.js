// Uses MQTT.js in all three protocol versions, and posts "passed" or the first failure to /verdict.
import mqtt from "./mqtt.esm.js";

const url = `ws://127.0.0.1:${new URLSearchParams(location.search).get("port")}/mqtt`;
let step;

function expect(got, want) {
  if (JSON.stringify(got) !== JSON.stringify(want)) {
    throw new Error(`got ${JSON.stringify(got)}, want ${JSON.stringify(want)}`);
  }
}

// next resolves to the next count messages.
function next(client, count = 1) {
  return new Promise((resolve) => {
    const packets = [];
    client.on("message", function gather(topic, payload, packet) {
      if (packets.push(packet) === count) {
        client.off("message", gather);
        resolve(packets);
      }
    });
  });
}

async function exercise(protocolVersion) {
  const root = `v${protocolVersion}`;
  const protocolId = protocolVersion === 3 ? "MQIsdp" : "MQTT";
  const connect = (options) => mqtt.connectAsync(url, { protocolVersion, protocolId, reconnectPeriod: 0, ...options });
  const echo = async (payload, options) => {
    const arrival = next(reader);
    await writer.publishAsync(`${root}/温度`, payload, options);
    return (await arrival)[0];
  };

  step = `${root} connect`;
  const reader = await connect();
  const writer = await connect({ will: { topic: `${root}/status`, payload: "offline", qos: 1 } });

  step = `${root} retained`;
  await writer.publishAsync(`${root}/config`, "kept", { qos: 1, retain: true });
  const retained = next(reader);
  await reader.subscribeAsync(`${root}/#`, { qos: 2 });
  expect((await retained).map((p) => [p.topic, `${p.payload}`, p.retain]), [[`${root}/config`, "kept", true]]);

  for (const qos of [0, 1, 2]) {
    step = `${root} QoS ${qos}`;
    const packet = await echo("21.5", { qos });
    expect([packet.topic, `${packet.payload}`, packet.qos], [`${root}/温度`, "21.5", qos]);
  }

  step = `${root} large payload`;
  const large = "0123456".repeat(100_000);
  expect(`${(await echo(large, { qos: 1 })).payload}` === large, true);

  step = `${root} burst`;
  const numbers = Array.from({ length: 300 }, (_, i) => `${i}`);
  const burst = next(reader, numbers.length);
  await Promise.all(numbers.map((n) => writer.publishAsync(`${root}/burst`, n, { qos: 1 })));
  expect((await burst).map((p) => `${p.payload}`), numbers);

  if (protocolVersion === 5) {
    step = `${root} properties`;
    const sent = { contentType: "text/plain", responseTopic: "a.b/c", userProperties: { tag: ["x", "y"] } };
    const { contentType, responseTopic, userProperties } = (await echo("", { properties: sent })).properties;
    expect({ contentType, responseTopic, userProperties }, sent);
  }

  step = `${root} will`;
  const will = next(reader);
  writer.end(true);
  expect((await will).map((p) => [p.topic, `${p.payload}`]), [[`${root}/status`, "offline"]]);
  await reader.endAsync();
}

const report = (body) => fetch("/verdict", { method: "POST", body });
const watchdog = setTimeout(() => report(`${step}: timed out`), 30_000);
try {
  for (const version of [3, 4, 5]) await exercise(version);
  report("passed");
} catch (error) {
  report(`${step}: ${error}`);
}
clearTimeout(watchdog);
