// Search by substrings, so that it needs neither a server nor spaces between words: it finds `nn.Conv2d` and 梯度.
"use strict";

const root = new URL(".", document.currentScript.src);
const query = document.getElementById("query");
const results = document.getElementById("results");
const SHOWN = 40;
let loading;

function loadSections() {
  loading ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = new URL("sections.js", root);
    script.onerror = reject;
    script.onload = () => resolve(window.sections.map(([location, title, page, text]) => (
      {location, title, page, text, lowTitle: title.toLowerCase(), lowText: text.toLowerCase()})));
    document.head.append(script);
  });
  return loading;
}

function wordsOf(text) {
  const named = text.replace(/\bF\./g, "nn.functional.").toLowerCase()
    .replace(/\btorchvision\.(?=\w)/g, "danlu.vision.").replace(/\btorch\.(?=\w)/g, "danlu.");
  return named.split(/[\s(),，。、？?]+/).filter(Boolean);
}

// Zero unless every word occurs. A whole name counts most, then a title; the guides come before the reference.
function score(section, words) {
  const {lowTitle, lowText, location} = section;
  let total = location.startsWith("api/") ? 0 : 12;
  for (const word of words) {
    const count = lowText.split(word).length - 1;
    if (lowTitle === word || lowTitle.endsWith("." + word)) total += 100;
    else if (lowTitle.includes(word)) total += 15 + 10 * word.length / lowTitle.length;
    else if (word.includes(".") && count && lowTitle.endsWith(word.slice(word.lastIndexOf(".")))) total += 90;
    else if (!count) return 0;
    total += Math.min(count, 5);
  }
  if (words.length > 1 && (lowTitle + " " + lowText).includes(words.join(" "))) total += 20;
  return total;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function row(section, words) {
  const word = words.find((each) => section.lowText.includes(each)) ?? "";
  const at = section.lowText.indexOf(word), start = Math.max(0, at - 60), {text} = section;
  const excerpt = element("p", start ? "…" : "", text.slice(start, at),
    element("mark", text.slice(at, at + word.length)), text.slice(at + word.length, start + 180));
  const page = section.page === section.title ? "" : element("small", section.page);
  const link = element("a", element("b", section.title), " ", page, excerpt);
  link.href = new URL(section.location, root);
  return link;
}

async function search() {
  const sections = await loadSections(), words = wordsOf(query.value);
  const found = words.length ? sections.map((each) => [score(each, words), each]).filter(([points]) => points) : [];
  found.sort((a, b) => b[0] - a[0] || a[1].title.length - b[1].title.length);
  const chinese = document.documentElement.lang.startsWith("zh");
  const count = chinese ? `找到 ${found.length} 条` : `${found.length} found`;
  results.replaceChildren(element("small", count), ...found.slice(0, SHOWN).map(([, each]) => row(each, words)));
  results.hidden = !words.length;
}

query.addEventListener("input", search);
query.addEventListener("focus", search);
document.addEventListener("click", (event) => { if (event.target !== query) results.hidden = true; });
document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;  // An input method is using the keys.
  const stops = [query, ...results.querySelectorAll("a")], place = stops.indexOf(document.activeElement);
  const step = {ArrowDown: 1, ArrowUp: -1}[event.key];
  if (event.key === "/" && place !== 0) query.select();
  else if (event.key === "Escape") results.hidden = true;
  else if (event.key === "Enter" && place === 0) stops[1]?.click();
  else if (step && place >= 0) stops[place + step]?.focus();
  else return;
  event.preventDefault();
});
