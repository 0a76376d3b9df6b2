// A chat over STOMP on a WebSocket.
const topic = "/topic/example.chat";
const port = Number(new URLSearchParams(location.search).get("port") ?? 61616);

const status = /** @type {HTMLElement} */ (document.querySelector("[role=status]"));
const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));
const input = /** @type {HTMLInputElement} */ (document.querySelector("input"));
const button = /** @type {HTMLButtonElement} */ (document.querySelector("button"));
const list = /** @type {HTMLUListElement} */ (document.querySelector("ul"));

const socket = new WebSocket(`ws://127.0.0.1:${port}`, "v12.stomp");
socket.binaryType = "arraybuffer";

/**
 * @param {string[]} head the command and the headers
 * @param {string} body
 */
function send(head, body = "") {
  socket.send(new TextEncoder().encode(`${head.join("\n")}\n\n${body}\0`));
}

/** @param {string} frame */
function receive(frame) {
  const command = frame.trimStart().split("\n", 1)[0];
  const body = frame.slice(frame.indexOf("\n\n") + 2);
  if (command === "CONNECTED") {
    send(["SUBSCRIBE", "id:chat", `destination:${topic}`, "receipt:subscribed"]);
  } else if (command === "RECEIPT") {
    status.textContent = "Connected";
    button.disabled = false;
  } else if (command === "MESSAGE" || command === "ERROR") {
    // Never innerHTML: anyone who can send to the topic has written this.
    list.appendChild(document.createElement("li")).textContent = body;
  }
}

// A WebSocket message may hold several STOMP frames, or a part of one.
const decoder = new TextDecoder();
let unfinished = "";
socket.onmessage = (/** @type {MessageEvent<ArrayBuffer>} */ event) => {
  const frames = (unfinished + decoder.decode(event.data, { stream: true })).split("\0");
  unfinished = frames.pop() ?? "";
  frames.forEach(receive);
};
socket.onopen = () => send(["CONNECT", "accept-version:1.2", "host:localhost"]);
socket.onclose = () => {
  status.textContent = `No connection to port ${port}. Start the broker, and reload.`;
  button.disabled = true;
};

form.addEventListener("submit", (event) => {
  event.preventDefault();
  send(["SEND", `destination:${topic}`, "content-type:text/plain"], input.value);
  form.reset();
});
