import { execFileSync } from "node:child_process";
import { chromium, type Page } from "playwright-core";

/** Runs steps in the Chromium on the PATH, and fails if a page throws or breaks its content security policy. */
export async function inBrowser(steps: (page: Page) => Promise<void>): Promise<void> {
  const browser = await chromium.launch({ executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim() });
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, locale: "en-GB" });
  page.setDefaultTimeout(60_000);
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource")) faults.push(message.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).hostname !== "127.0.0.1") faults.push(`a request left the machine: ${request.url()}`);
  });
  try {
    await steps(page);
  } catch (error) {
    faults.push(String(error), `the page says: ${await page.locator("body").innerText()}`);
  }
  await browser.close();
  if (faults.length > 0) throw new Error(faults.join("\n"));
}
