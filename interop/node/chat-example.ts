// chat-example URL PORT opens the browser example, chats with an MQTT client, and prints what each side got.
import { connectAsync } from "mqtt";
import { inBrowser } from "./browser.js";

const [url = "", port = ""] = process.argv.slice(2);

await inBrowser(async (page) => {
  const device = await connectAsync(`mqtt://127.0.0.1:${port}`);
  const heard = new Promise<Buffer>((resolve) => device.once("message", (_topic, payload) => resolve(payload)));
  await device.subscribeAsync("example/chat");

  await page.goto(`${url}?port=${port}`);
  await page.getByLabel("Message").fill("grüß dich");
  await page.getByRole("button", { name: "Send" }).click();
  await page.getByRole("listitem").waitFor();
  console.log(`MQTT: ${String(await heard)}`);

  await device.publishAsync("example/chat", "<b>not bold</b>");
  await page.getByRole("listitem").nth(1).waitFor();
  console.log(`page: ${(await page.getByRole("listitem").allInnerTexts()).join(", ")}`);
  await device.endAsync();
});
