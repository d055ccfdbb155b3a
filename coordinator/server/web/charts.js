// Draws charts with Plotly, from what the coordinator sends:
//   {axis, names, charts: [{title, lines: [{name, colour, kind, x, y, notes}]}]}
// `axis` is the title of x, or "date" for Unix milliseconds. `names` are the metrics that could be
// charted too. A line's kind is "line", "faint", "rings" or "failures".
"use strict";

const palette = [
  "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6bb1", "#999933",
  "#7f7f7f", "#882255", "#44aa99", "#aa4499", "#6699cc", "#997700", "#ee99aa", "#117733",
];
let plotlyLoaded;

function colourOf(number) {
  return palette[number % palette.length];
}

function loadPlotly() {
  plotlyLoaded ??= new Promise((resolve, reject) => {
    const onerror = (error) => {
      plotlyLoaded = undefined;
      reject(error);
    };
    document.head.append(
      Object.assign(document.createElement("script"), { src: "plotly.js", onload: resolve, onerror }),
    );
  });
  return plotlyLoaded;
}

// Plotly reads some HTML in every text, links among it.
function plainText(text, most) {
  const letters = [...text];
  const short = letters.length > most ? `${letters.slice(0, most / 2).join("")}…${letters.slice(-most / 2).join("")}` : text;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function traceOf(line, isDate) {
  const color = colourOf(line.colour);
  const looks = {
    line: { mode: line.x.length < 30 ? "lines+markers" : "lines", line: { color, width: 1.8 }, marker: { size: 4 } },
    faint: { mode: "lines", line: { color, width: 1 }, opacity: 0.25, hoverinfo: "skip" },
    rings: { mode: "markers", marker: { color, size: 8, symbol: "circle-open", line: { width: 2 } } },
    failures: {
      mode: "markers",
      marker: { color: "#d00", size: 10, symbol: "x" },
      text: line.notes?.map((note) => plainText(note, 90)),
      hoverinfo: "text",
    },
  };
  return {
    name: plainText(line.name, 48),
    legendgroup: String(line.colour),
    showlegend: line.kind === "line",
    x: isDate ? line.x.map((time) => new Date(time)) : line.x,
    y: line.y,
    ...looks[line.kind],
  };
}

function layoutOf(chart, axis, given) {
  const grid = { gridcolor: "rgba(136,136,136,.2)", zeroline: false, automargin: true };
  const zoomed = axis !== "date" && given.has("from") && given.has("to");
  const lines = chart.lines.filter((line) => line.kind === "line").length;
  return {
    height: 270 + (lines > 1 ? 20 * Math.min(Math.ceil(lines / 2), 5) : 0),
    margin: { l: 40, r: 10, t: 10, b: 30 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: getComputedStyle(document.body).color, family: "system-ui, sans-serif", size: 11 },
    showlegend: lines > 1,
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
    modebar: { bgcolor: "rgba(0,0,0,0)", color: "#888", activecolor: palette[0] },
    hoverlabel: { namelength: -1 },
    // The address has the zoom of a job's charts. Plotly keeps that of the nodes', and hidden lines.
    uirevision: "kept",
    xaxis: {
      ...grid,
      title: { text: axis === "date" ? "" : axis, standoff: 6 },
      ...(axis === "date" ? {} : { uirevision: `${axis} ${given.get("from")} ${given.get("to")}` }),
      ...(zoomed ? { range: [Number(given.get("from")), Number(given.get("to"))] } : { autorange: true }),
    },
    yaxis: {
      ...grid,
      type: given.has("log") ? "log" : "linear",
      rangemode: axis === "date" ? "tozero" : "normal",
      fixedrange: true,
      exponentformat: "e",
      minorloglabels: "complete",
      ticklabelstandoff: 5,
    },
  };
}

function chartTitles() {
  return [...document.querySelectorAll("#charts figure")].map((figure) => figure.dataset.title);
}

function newFigure(title, choose) {
  const figure = document.createElement("figure");
  figure.dataset.title = title;
  figure.innerHTML = '<figcaption><bdi></bdi><button aria-label="Remove this chart">×</button></figcaption><div class="plot"></div>';
  figure.querySelector("bdi").textContent = title;
  figure.querySelector("button").onclick = () => choose({ chart: chartTitles().filter((each) => each !== title) });
  return figure;
}

function clearCharts(section, kept = []) {
  for (const figure of [...section.children]) {
    if (kept.includes(figure.dataset.title)) continue;
    Plotly.purge(figure.lastChild);
    figure.remove();
  }
}

// A zoom goes into the address, so that all charts follow it and the coordinator sends more detail.
function followZoom(plot, choose) {
  plot.removeAllListeners("plotly_relayout");
  plot.on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change) {
      const [from, to] = [0, 1].map((end) => Number(change[`xaxis.range[${end}]`].toPrecision(7)));
      choose({ from, to });
    } else if (change["xaxis.autorange"]) {
      choose({ from: "", to: "" });
    }
  });
}

async function drawCharts(section, { axis, names, charts }, given, choose) {
  const titles = charts.map((chart) => chart.title);
  clearCharts(section, titles);
  const figures = titles.map(
    (title) => [...section.children].find((each) => each.dataset.title === title) ?? section.appendChild(newFigure(title, choose)),
  );
  const menu = document.querySelector("#add-chart");
  const others = (names ?? []).filter((name) => !titles.includes(name));
  // Replacing the options would close the menu in the reader's hand.
  if (menu && String([...menu.options].slice(1).map((option) => option.value)) !== String(others))
    menu.replaceChildren(menu.options[0], ...others.map((name) => new Option(name, name)));
  if (menu) menu.value = "";
  for (const [index, chart] of charts.entries()) {
    const plot = figures[index].lastChild;
    figures[index].querySelector("button").hidden = !menu || charts.length === 1;
    await Plotly.react(plot, chart.lines.map((line) => traceOf(line, axis === "date")), layoutOf(chart, axis, given), {
      responsive: true,
      displaylogo: false,
      showTips: false,
      doubleClick: "autosize",
      modeBarButtons: [["toImage"]],
      toImageButtonOptions: { format: "svg", filename: "chart" },
    });
    if (axis !== "date") followZoom(plot, choose);
  }
}
