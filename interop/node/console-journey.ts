// console-journey URL PASSWORD [FOLDER] repairs the broker that the console's acceptance test has
// set up, as an operator would. With a folder, it leaves a screenshot of each step there.
import assert from "node:assert/strict";
import { inBrowser } from "./browser.js";

const [url = "", password = "", folder] = process.argv.slice(2);
const markup = '<img src="x" onerror="document.title = 1"><b>bold</b>';

await inBrowser(async (page) => {
  const see = async (text: string | RegExp, picture?: string): Promise<void> => {
    await page.getByText(text).first().waitFor();
    if (folder && picture) await page.screenshot({ path: `${folder}/${picture}.png` });
  };
  const dialog = page.getByRole("dialog");
  const press = (name: string, within = page.locator("body")): Promise<void> => within.getByRole("button", { name, exact: true }).click();
  // Until a dialog has gone, the page behind it takes no input.
  const finish = async (name: string): Promise<void> => {
    await press(name, dialog);
    await dialog.waitFor({ state: "detached" });
  };
  const follow = (name: string): Promise<void> => page.getByRole("link", { name, exact: true }).first().click();

  await page.goto(url);
  await page.getByLabel("User").fill("alice");
  await page.getByLabel("Password").fill("wrong");
  await press("Log in");
  await see("refused", "login");
  await page.getByLabel("Password").fill(password);
  await press("Log in");
  await see("This is a dead-letter queue", "overview");

  await follow("Queues");
  await see("1–50 of 10,002");
  await press("Next");
  await see("51–100 of 10,002", "queues");
  await page.getByLabel("Search queues").fill("ORDERS");
  await see("Dead letters");
  await follow("orders");
  await see('have gone from here to the dead-letter address "DLQ"', "why");
  await follow("Open DLQ");

  await press(markup);
  assert.equal(await dialog.locator("pre").innerText(), markup);
  await see("_TRIVIUM_REASON", "message");
  assert.equal(await page.locator("img[onerror]").count(), 0);
  await finish("Close");

  await press("Replay");
  await press("Preview", dialog);
  await see("60 messages would be replayed.");
  await dialog.getByLabel("Messages a second").fill("30");
  await press("Replay", dialog);
  await see("60 messages replayed.");
  await see("60 to orders", "replay");
  await finish("Close");
  await see("The queue is empty, and nothing is wrong.", "drained");
  await page.goto(`${url}/#queues/orders`);
  await see("The queue is empty, and nothing is wrong.");

  await follow("Queues");
  await press("Create a queue");
  await dialog.getByLabel("Name").fill("<i>ü/?#%</i>");
  await finish("Create");
  await press("Send");
  await dialog.getByLabel("Body").fill("grüß dich");
  await dialog.getByLabel("Properties").fill('{"city": "Köln"}');
  await finish("Send");
  await page.getByLabel("Selector").fill("city = 'Bonn'");
  await press("Filter");
  await see("No message matches.");
  await page.getByLabel("Selector").fill("city = 'Köln'");
  await press("Filter");
  await see("grüß dich");
  await press("Pause");
  await finish("Pause");
  await see("An operator paused the queue", "paused");
  await press("Delete");
  await dialog.getByLabel("Even if").check();
  await finish("Delete");
  await see("1–50 of 10,002");

  await follow("Connections");
  await see("order-worker", "connections");
  await follow("Brokers");
  await see("(this one)", "brokers");

  await press("Log out");
  await page.getByRole("link", { name: "Continue with" }).click();
  await page.locator("#username").fill("carol");
  await page.locator("#password").fill("at the issuer");
  await page.locator("#kc-login").click();
  await page.locator("aside").getByText("carol").waitFor();
  await see("What is stuck, and why");
});
