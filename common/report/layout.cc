#include "common/report/layout.h"

#include <format>

#include "common/report/charts.h"

namespace muster {

std::string_view ChartStyle() {
  return R"css(
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #8883; }
section { display: grid; gap: 1.4rem 2.5rem; grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)); }
figure { margin: 0; } figcaption { font-weight: 600; margin-bottom: .4rem; }
small { display: block; font-weight: 400; opacity: .7; }
.swatch { display: inline-block; width: .7em; height: .7em; margin-right: .4em; }
figure > svg text { font-size: 11px; fill: currentColor; text-anchor: middle; } figure > svg .end { text-anchor: end; }
.grid { stroke: #8883; } polyline { fill: none; stroke-width: 1.6; }
circle { fill: Canvas; stroke-width: 2; } .failure { stroke: #d00; stroke-width: 2.5; }
.bars { display: grid; grid-template-columns: fit-content(45%) 1fr auto; gap: .25rem .6rem; align-items: center; font-size: .85rem; }
.bars bdi { overflow-wrap: anywhere; } .bars span { text-align: right; font-variant-numeric: tabular-nums; }
.bars div { position: relative; height: .9rem; } .bars b { display: block; height: 100%; }
.bars u { position: absolute; top: 45%; border-top: 2px solid; }
)css";
}

std::string Figure(const std::string& title, const std::string& explanation,
                   const std::string& chart) {
  if (chart.empty()) return "";
  return std::format("<figure><figcaption><bdi>{}</bdi><small>{}</small></figcaption>{}</figure>\n",
                     EscapeHtml(title), EscapeHtml(explanation), chart);
}

std::string Section(const std::string& title, const std::string& figures) {
  return figures.empty()
             ? ""
             : std::format("<h2>{}</h2>\n<section>{}</section>\n", EscapeHtml(title), figures);
}

}  // namespace muster
