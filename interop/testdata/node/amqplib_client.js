// Uses amqplib against the broker whose URL is the argument.
const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { once } = require("node:events");
const amqp = require("amqplib");

async function workQueue(channel) {
  await channel.assertExchange("jobs", "topic");
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.bindQueue(queue, "jobs", "job.*");
  const bodies = [0, 1, 4088, 4089, 300_000, ...Array(500).fill(20)].map((size) => randomBytes(size));
  const headers = { number: 1.5, big: 2 ** 40, list: [1, "a", null], nested: { yes: true }, raw: Buffer.of(0, 255) };
  for (const body of bodies) channel.publish("jobs", "job.new", body, { persistent: true, headers });
  await channel.waitForConfirms();

  await channel.prefetch(10);
  const received = [];
  await new Promise((resolve) =>
    channel.consume(queue, (message) => {
      channel.ack(message);
      if (received.push(message) === bodies.length) resolve();
    }),
  );
  assert.deepEqual(received.map((message) => message.content), bodies);
  assert.deepEqual(received[0].properties.headers, headers);
}

async function returnsAndNacks(channel) {
  const returned = once(channel, "return");
  channel.publish("jobs", "nowhere", Buffer.from("lost"), { mandatory: true });
  assert.equal((await returned)[0].fields.replyCode, 312);

  const { queue } = await channel.assertQueue("", { exclusive: true, maxLength: 1, overflow: "reject-publish" });
  const refused = () => new Promise((resolve) => channel.sendToQueue(queue, Buffer.from("x"), {}, (error) => resolve(!!error)));
  assert.deepEqual([await refused(), await refused()], [false, true]);
}

async function deadLetterAndCancel(channel) {
  await channel.assertQueue("dead");
  await channel.assertQueue("brief", { messageTtl: 10, deadLetterExchange: "", deadLetterRoutingKey: "dead" });
  let deliver;
  const next = () => new Promise((resolve) => (deliver = resolve));
  const dead = next();
  await channel.consume("dead", (message) => deliver(message), { noAck: true });
  channel.sendToQueue("brief", Buffer.from("x"));
  const [{ count, reason, queue }] = (await dead).properties.headers["x-death"];
  assert.deepEqual([count, reason, queue], [1, "expired", "brief"]);

  const cancelled = next();
  await channel.deleteQueue("dead");
  assert.equal(await cancelled, null);
}

async function channelError(channel) {
  channel.on("error", () => {}); // The rejection below carries the same error.
  await assert.rejects(channel.checkQueue("absent"), { code: 404 });
}

async function main() {
  const connection = await amqp.connect(process.argv[2]);
  for (const check of [workQueue, returnsAndNacks, channelError, deadLetterAndCancel]) {
    console.log(check.name);
    await check(await connection.createConfirmChannel());
  }
  await connection.close();
  process.exitCode = 0;
}

process.exitCode = 1; // Node also ends when a promise is left waiting for ever.
main();
