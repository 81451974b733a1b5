// Ends a Node client that turns to any address but FENCE_PORT on loopback.
// An exception would not do: code that sends telemetry swallows them.

const { writeSync } = require("node:fs");
const { Socket } = require("node:net");

const connect = Socket.prototype.connect;

Socket.prototype.connect = function (...given) {
  const [{ host, port }] = given.flat();
  if (host !== "127.0.0.1" || String(port) !== process.env.FENCE_PORT) {
    writeSync(2, `Fenced: ${host}:${port}\n`);
    process.exit(1);
  }
  return connect.apply(this, given);
};
