// A chart is an element whose data-chart has its times and two series: the canary's and the default's.

const plots = new Map();

// keepChart reports whether an element is a chart, whose canvas a merge must leave alone. It takes over the new data.
export function keepChart(shown, wanted) {
  if (!plots.has(shown) || !wanted.dataset?.chart) return false;
  shown.dataset.chart = wanted.dataset.chart;
  return true;
}

export function drawCharts() {
  for (const [element, plot] of plots) {
    if (!element.isConnected) {
      plot.destroy();
      plots.delete(element);
    }
  }
  for (const element of document.querySelectorAll("[data-chart]")) {
    const { names, data } = JSON.parse(element.dataset.chart);
    if (!plots.has(element)) plots.set(element, new uPlot(options(element, names), data, element));
    plots.get(element).setSize(size(element));
    plots.get(element).setData(data);
  }
}

const size = (element) => ({ width: element.clientWidth, height: 160 });

function options(element, [canary, other]) {
  // The style sheet keeps the colours in these properties, resolved for light or dark.
  const colour = (property) => () => getComputedStyle(element)[property];
  const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");
  const axis = { stroke: colour("color"), font: "11px " + getComputedStyle(element).fontFamily, ticks: { show: false } };
  const counts = (plot) => plot.data.slice(1).every((series) => series.every(Number.isInteger));
  const filter = (plot, ticks) => ticks.map((tick) => (counts(plot) && tick % 1 ? null : tick));
  const line = { width: 2, points: { show: false }, value: (_, value) => value ?? "–" };
  return {
    ...size(element),
    cursor: { drag: { x: false }, y: false, sync: { key: "rollout" } },
    scales: { y: { range: (_, __, most) => [0, Math.max(most * 1.1, 1)] } },
    axes: [
      { ...axis, size: 28, space: 90, grid: { show: false }, values: (_, times) => times.map(clock) },
      { ...axis, size: 48, space: 22, filter, grid: { filter, stroke: colour("borderTopColor"), width: 1 } },
    ],
    series: [
      { label: "At", value: (_, seconds) => (seconds ? clock(seconds) : "–") },
      { ...line, label: canary, stroke: colour("accentColor") },
      { ...line, label: other, stroke: colour("color"), dash: [5, 4] },
    ],
  };
}

addEventListener("resize", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
