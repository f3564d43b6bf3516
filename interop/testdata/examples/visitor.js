// Uses the example page as a visitor would, and posts "passed" or what the page shows to /verdict.
const element = (id) => document.getElementById(id);

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 20));
}

const report = (body) => fetch("/verdict", { method: "POST", body });
const watchdog = setTimeout(() => report(document.body.innerText), 30_000);

element("login").url.value = `ws://127.0.0.1:${new URLSearchParams(location.search).get("port")}/mqtt`;
element("login").requestSubmit();
await until(() => !element("reading").hidden);
for (const [celsius, fan] of [["28", "on"], ["19.5", "off"]]) {
  element("reading").celsius.value = celsius;
  element("reading").requestSubmit();
  await until(() => element("fan").value === fan);
}
clearTimeout(watchdog);
report("passed");
