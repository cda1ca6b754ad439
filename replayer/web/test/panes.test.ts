// The page's panes, by mouse and by keyboard.

import assert from "node:assert/strict";
import { test } from "node:test";
import { browserForTests, folder, report, Tab, trace } from "./support";

const browser = browserForTests();

/** The number that a thread of collatz.cu starts from. */
const startOf = (thread: number): number => (thread % 26) + 1;

test("breakpoints, lanes, frames, assembly, the picture and heat maps work", async (t) => {
  const tab = await Tab.open(await browser, report(folder(t), trace("editor/collatz")));
  const { page } = tab;
  await tab.click(tab.pane("Code").locator(".gutter").getByText("21", { exact: true }));
  assert.equal(await page.locator(".stop .gutter").innerText(), "21");
  await tab.type("condition 2 blockIdx.x == 1 && threadIdx.x < 32");
  await tab.click(page.getByLabel("Continue", { exact: true }));
  assert.equal(await tab.line(), "21");
  const starts = Array.from({ length: 32 }, (_, lane) => String(startOf(64 + lane)));
  assert.deepEqual(await tab.lanesOf("value"), starts);
  assert.equal(await page.locator(".focused .lane.hit").count(), 32);

  await tab.click(tab.pane("Locals").locator('th[data-lane="6"]'));
  assert.equal(await tab.type("print i"), "$1 = 70");
  await tab.click(page.locator('.warp.focused [data-lane="3"]'));
  await tab.press("ArrowRight", "ArrowRight", "ArrowRight", "Escape", "ArrowLeft");
  assert.equal(await tab.type("print i"), "$2 = 69");

  await tab.click(page.getByLabel("Heat map of value"));
  assert.deepEqual(await page.locator(".grid i").allTextContents(), starts);
  await page.getByLabel("Heat map of", { exact: true }).fill("*starts@180");
  await tab.press("Enter");
  await page.locator(".grid").focus();
  await tab.press("ArrowDown", "ArrowDown", "ArrowRight");
  assert.equal(await page.locator(".readout").innerText(), `[65] = ${startOf(65)}`);
  await page.getByLabel("Heat map of", { exact: true }).fill("walk");
  await tab.press("Enter", "Escape");
  await page.getByText('"walk" holds no numbers').waitFor();

  await page.getByRole("tab", { name: "Breakpoints" }).click();
  await tab.click(page.getByLabel("Delete 2"));
  assert.equal(await page.locator(".stop").count(), 0);
  await tab.press("n", "n");
  assert.equal(await tab.pane("Locals").locator("td.focused.changed").innerText(), String(startOf(69) / 2));
  await tab.press("N", "s");
  await page.getByRole("tab", { name: "Stack" }).click();
  await tab.click(page.locator(".stack .item", { hasText: "longest" }));
  await page.waitForURL(/,frame=1$/);
  await page.reload();
  await tab.idle();
  assert.equal(await tab.line(), "22");
  await tab.press("d", "a");
  assert.equal(BigInt(await tab.line()), BigInt((await tab.type("output/x $pc")).trim()));

  const picture = page.locator("canvas");
  const isLit = await picture.evaluate((canvas: HTMLCanvasElement) => {
    const { data } = canvas.getContext("2d")!.getImageData(canvas.width >> 1, 0, 1, 32);
    return Array.from({ length: 32 }, (_, lane) => data[4 * lane + 3]! > 0);
  });
  assert.equal(isLit[14], false, "the lane that starts from 1 waits while the others loop");
  assert.ok(isLit.includes(true));
  await picture.click({ position: { x: 0, y: 10 } });
  await tab.reaches("1.1.5@0");
  await tab.close();
});

test("the page fits 800 pixels, is light or dark, and needs no mouse", async (t) => {
  const options = { viewport: { width: 800, height: 600 }, colorScheme: "dark" } as const;
  const tab = await Tab.open(await browser, report(folder(t), trace("editor/collatz"), "--at", "1.1.5@40"), options);
  const { page } = tab;
  await tab.reaches("1.1.5@40");
  const overflow = await page.evaluate(() =>
    [document.documentElement, ...document.querySelectorAll(".toolbar, .heading")].map(
      (each) => each.scrollWidth - each.clientWidth,
    ),
  );
  assert.equal(Math.max(...overflow), 0);
  const red = (): Promise<number> =>
    page.evaluate(() => parseInt(getComputedStyle(document.body).backgroundColor.slice("rgb(".length)));
  const tabTo = async (selector: string): Promise<void> => {
    for (let presses = 0; (await page.locator(`${selector}:focus`).count()) === 0; presses++) {
      assert.ok(presses < 60, `Tab never reaches ${selector}`);
      await page.keyboard.press("Tab");
    }
  };
  assert.ok((await red()) < 64);
  await tabTo(".theme");
  await tab.press("Enter");
  assert.ok((await red()) > 192);

  await tabTo(".listing");
  await tab.press("u");
  const next = String(Number(await tab.line()) + 1);
  await tab.press("ArrowDown", "b", "c");
  assert.deepEqual([await tab.line(), await page.locator(".stop .gutter").innerText()], [next, next]);
  await tabTo('[title="Origin of i"]');
  await tab.press("Enter");
  await tabTo(".step");
  await tab.press("Enter");
  assert.equal(await tab.line(), "18");
  await tab.press(":", ..."info loc", "Tab");
  assert.equal(await page.getByLabel("Command").inputValue(), "info locals");
  await tab.press("Escape", "?");
  await page.getByRole("dialog").getByText("the same, backwards").waitFor();
  await tab.close();
});

test("a Triton tile is a heat map, whose squares have origins", async (t) => {
  const tab = await Tab.open(await browser, report(folder(t), trace("triton/product")));
  const { page } = tab;
  await tab.type("tbreak triton_product.py:19");
  await tab.type("continue");
  await tab.click(page.getByLabel("Heat map of acc"));
  const squares = page.locator(".grid i");
  assert.equal(await squares.count(), 128 * 128);
  const colours = await squares.evaluateAll((all) => all.map((square) => getComputedStyle(square).backgroundColor));
  const odd = colours.flatMap((colour, index) => (colour === colours[0] ? [] : [index]));
  assert.deepEqual(odd, [82 * 128 + 7]);
  await squares.nth(odd[0]!).hover();
  assert.equal(await page.locator(".readout").innerText(), "[82][7] = 95");
  await tab.click(squares.nth(odd[0]!));
  await page.getByText("A[210, 115] * B[115, 7]").first().waitFor();
  await tab.close();
});
