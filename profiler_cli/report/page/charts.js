// Draws the figures of figures.py, in the colours of page.css and at the width of their cards.
"use strict";

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const isTouched = matchMedia("(pointer: coarse)").matches;
// The buttons are listed, since plotly's own set has some that link out or upload.
const config = {
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
  displaylogo: false,
  showTips: false,
};

function themed(json) {
  const style = getComputedStyle(document.documentElement);
  // Only a colour is looked up, so that a layer may be named "var(--ink)".
  return JSON.parse(json, (key, value) =>
    key.endsWith("color") && value.startsWith?.("var(")
      ? style.getPropertyValue(value.slice(4, -1)).trim()
      : value,
  );
}

function commonLayout(plot, canZoom) {
  const axis = {
    gridcolor: "var(--rule)",
    zerolinecolor: "var(--series-other)",
    automargin: true,
    ticklabelstandoff: 3,
    exponentformat: "none",
    separatethousands: true,
    title: { standoff: 8, font: { size: 12 } },
  };
  const family = getComputedStyle(plot).fontFamily;
  const layout = {
    font: { family, size: 12, color: "var(--quiet)" },
    paper_bgcolor: "var(--card)",
    plot_bgcolor: "var(--card)",
    // With no pointer to hover, the buttons always show, and would cover the highest marks.
    margin: { l: 4, r: 12, t: isTouched && canZoom ? 30 : 8, b: 40 },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: {
      bgcolor: "var(--card)",
      bordercolor: "var(--quiet)",
      font: { family, color: "var(--ink)" },
      align: "left",
    },
    modebar: { bgcolor: "var(--card)", color: "var(--quiet)", activecolor: "var(--ink)" },
    // A finger on a chart scrolls the page, until a button asks for a zoom.
    dragmode: isTouched ? false : "zoom",
    xaxis: axis,
    yaxis: axis,
  };
  return themed(JSON.stringify(layout));
}

async function draw(plot) {
  const figure = plot.parentElement;
  const { data, layout } = themed(figure.querySelector("script").textContent);
  const off = [...figure.querySelectorAll("[aria-pressed=false]")].map((key) => key.dataset.group);
  for (const trace of data) trace.visible = !off.includes(trace.legendgroup);
  const canZoom = !layout.xaxis.fixedrange;
  const whole = {
    ...layout,
    template: { layout: commonLayout(plot, canZoom) },
    width: plot.clientWidth,
    height: plot.clientHeight,
    uirevision: "keeps the zoom",
  };
  await Plotly.react(plot, data, whole, { ...config, displayModeBar: canZoom && "hover" });
}

// Charts are drawn one at a time, so that the page answers meanwhile.
const waiting = new Set();

async function drawNext() {
  const [plot] = waiting;
  try {
    if (plot.clientWidth) await draw(plot);
  } finally {
    waiting.delete(plot);
    plot.removeAttribute("aria-busy");
    if (waiting.size) setTimeout(drawNext);
  }
}

function redraw(plot) {
  if (!waiting.size) setTimeout(drawNext);
  waiting.add(plot);
  plot.setAttribute("aria-busy", "true");
}

// A chart that a menu hides has no width, and gets one when it is chosen.
const sizes = new ResizeObserver((changes) => changes.forEach(({ target }) => redraw(target)));

for (const plot of document.querySelectorAll(".plot")) {
  sizes.observe(plot);
  darkScheme.addEventListener("change", () => redraw(plot));
  for (const key of plot.parentElement.querySelectorAll("[aria-pressed]")) {
    key.addEventListener("click", () => {
      key.setAttribute("aria-pressed", key.getAttribute("aria-pressed") === "false");
      redraw(plot);
    });
  }
}
