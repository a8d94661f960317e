"use strict";
// The page is whole without this script, which adds seeking, zoom and keys to its timelines.
const LEAD = 1; // seconds that play before an event
const TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
const TICK_PIXELS = 80, MOST_PIXELS = 400000;
let current;

function clock(seconds, digits) {
  const whole = +seconds.toFixed(digits), minutes = Math.floor(whole / 60);
  const rest = (whole % 60).toFixed(digits).padStart(digits ? 4 : 2, "0");
  return `${minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${`${minutes % 60}`.padStart(2, "0")}`}:${rest}`;
}

class Timeline {
  constructor(section) {
    const part = (selector) => section.querySelector(selector);
    Object.assign(this, {
      section, video: part("video"), scroller: part(".scroller"), track: part(".track"), axis: part(".axis"),
      cursor: part(".cursor"), output: part("output"), first: +section.dataset.first, last: +section.dataset.last,
      zoom: 1, chosen: null,
    });
    this.time = this.first;
    this.events = [...section.querySelectorAll("[data-event]")].sort((a, b) => a.dataset.time - b.dataset.time);
    section.addEventListener("pointerdown", () => this.select());
    section.addEventListener("focusin", () => this.select());
    this.track.addEventListener("click", ({ target, clientX }) => {
      const { left, width } = this.track.getBoundingClientRect();
      if (target.dataset.time) this.visit(target);
      else this.seek(this.first + ((clientX - left) / width) * (this.last - this.first));
    });
    for (const button of section.querySelectorAll("button"))
      button.addEventListener("click", () => ACTIONS[button.dataset.do](this));
    this.scroller.addEventListener("scroll", () => this.drawAxis());
    new ResizeObserver(() => this.drawAxis()).observe(this.track);
    if (!this.video) return;
    // Browsers seek badly in a data URL.
    const bytes = Uint8Array.from(atob(this.video.src.split(",")[1]), (letter) => letter.charCodeAt(0));
    this.video.src = URL.createObjectURL(new Blob([bytes], { type: "video/mp4" }));
    this.video.currentTime = 0.001; // or some browsers show black until it plays
    this.video.addEventListener("timeupdate", () => this.show(this.first + this.video.currentTime));
  }

  select() {
    current?.section.classList.remove("current");
    (current = this).section.classList.add("current");
  }

  text(time, digits = 1) {
    return this.section.dataset.unit === "s" ? clock(time, digits) : `step ${Math.round(time)}`;
  }

  share(time) {
    return (time - this.first) / (this.last - this.first);
  }

  seek(time, event = null) {
    time = Math.min(Math.max(time, this.first), this.last);
    this.chosen = event;
    if (this.video) this.video.currentTime = time - this.first;
    this.show(time);
  }

  show(time, centre = false) {
    this.time = time;
    if (this.chosen && Math.abs(time - this.chosen.dataset.time) > 10 * LEAD) this.chosen = null;
    this.cursor.style.left = `${100 * this.share(time)}%`;
    this.output.textContent = this.text(time) + (this.chosen ? ` · ${this.chosen.title}` : "");
    const x = this.share(time) * this.track.offsetWidth, { scrollLeft, clientWidth } = this.scroller;
    if (centre || x < scrollLeft || x > scrollLeft + clientWidth) this.scroller.scrollLeft = x - clientWidth / 2;
  }

  visit(event) {
    this.seek(+event.dataset.time, event);
  }

  // Go to the next or the previous event. Past the last, go on in the neighbouring timeline.
  step(direction) {
    const ordered = direction > 0 ? this.events : [...this.events].reverse(), at = ordered.indexOf(this.chosen);
    const beyond = (event) => direction * (event.dataset.time - this.time) > -0.01;
    const event = at >= 0 ? ordered[at + 1] : ordered.find(beyond);
    if (event) return this.visit(event);
    const place = timelines.indexOf(this);
    const others = direction > 0 ? timelines.slice(place + 1) : timelines.slice(0, place).reverse();
    const other = others.find(({ events }) => events.length);
    other?.open();
    other?.visit(other.events.at(direction > 0 ? 0 : -1));
  }

  open() {
    this.select();
    this.section.scrollIntoView();
  }

  magnify(factor) {
    const most = Math.min((this.last - this.first) / 2, MOST_PIXELS / this.scroller.clientWidth);
    this.zoom = Math.max(Math.min(this.zoom * factor, most), 1);
    this.track.style.width = `${100 * this.zoom}%`;
    this.show(this.time, true);
  }

  // Only the ticks in view are drawn, since a zoomed track is very wide.
  drawAxis() {
    const perPixel = (this.last - this.first) / this.track.offsetWidth, { scrollLeft, clientWidth } = this.scroller;
    const gap = TICKS.find((gap) => gap >= TICK_PIXELS * perPixel) ?? TICK_PIXELS * perPixel;
    const from = this.first + scrollLeft * perPixel, ticks = [];
    for (let n = Math.ceil(from / gap); n * gap < from + (clientWidth - 40) * perPixel; n++) {
      const tick = Object.assign(document.createElement("span"), { textContent: this.text(n * gap, +(gap < 1)) });
      tick.style.left = `${100 * this.share(n * gap)}%`;
      ticks.push(tick);
    }
    this.axis.replaceChildren(...ticks);
  }

  play() {
    if (!this.video?.paused) return this.video?.pause();
    if (this.chosen && Math.abs(this.time - this.chosen.dataset.time) < 0.05) this.seek(this.time - LEAD, this.chosen);
    this.video.play().catch(() => {}); // a seek may cut it short
  }
}

const ACTIONS = {
  next: (timeline) => timeline.step(1),
  previous: (timeline) => timeline.step(-1),
  in: (timeline) => timeline.magnify(2),
  out: (timeline) => timeline.magnify(0.5),
  play: (timeline) => timeline.play(),
  back: (timeline) => timeline.seek(timeline.time - 1),
  on: (timeline) => timeline.seek(timeline.time + 1),
};
const KEYS = { n: "next", p: "previous", "+": "in", "=": "in", "-": "out", " ": "play", ArrowLeft: "back", ArrowRight: "on" };

document.body.classList.add("scripted");
const timelines = [...document.querySelectorAll(".timeline")].map((section) => new Timeline(section));

document.addEventListener("keydown", (press) => {
  const action = KEYS[press.key], isMove = ["play", "back", "on"].includes(action);
  if (!action || press.ctrlKey || press.metaKey || press.altKey || !timelines.length) return;
  // Space and the arrows keep their usual meaning until a timeline is chosen, and in a player.
  if (isMove && (!current || press.target.matches("video, summary"))) return;
  if (!current) timelines[0].open();
  press.preventDefault();
  ACTIONS[action](current);
});

for (const link of document.querySelectorAll("a[data-time]"))
  link.closest("tr").addEventListener("click", (click) => {
    click.preventDefault(); // in a notebook's frame, the link would load the notebook
    const timeline = timelines.find(({ section }) => `#${section.id}` === link.getAttribute("href"));
    const name = link.closest("tr").cells[0].textContent, time = +link.dataset.time;
    const isIt = (event) => +event.dataset.time === time && event.closest(".lane").dataset.name === name;
    timeline.open();
    timeline.seek(time, timeline.events.find(isIt));
  });
