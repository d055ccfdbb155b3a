#include "common/report/charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>

#include "common/base/text.h"

namespace muster {
namespace {

// Between round numbers, in steps of 1, 2 or 5 times a power of ten.
struct Axis {
  Axis(double smallest, double largest, double least_step) {
    const double rough = std::max(largest / 6 - smallest / 6, least_step);
    step = std::pow(10, std::floor(std::log10(rough)));
    step *= rough <= step ? 1 : rough <= 2 * step ? 2 : rough <= 5 * step ? 5 : 10;
    first = static_cast<int>(std::floor(smallest / step));
    ticks = std::max(static_cast<int>(std::ceil(largest / step - 1e-9)), first + 1);
  }
  double Share(double value) const { return (value / step - first) / (ticks - first); }

  double step;
  int first;
  int ticks;
};

}  // namespace

// Okabe and Ito's palette, which the colour-blind can tell apart.
std::string_view ColourOf(int colour) {
  static constexpr std::array kPalette = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                          "#56b4e9", "#d55e00", "#7f7f7f", "#b8a900"};
  return colour < 0 ? "#999" : kPalette[colour % kPalette.size()];
}

std::string EscapeHtml(std::string_view text) {
  std::string escaped;
  for (const char letter : Printable(text)) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    escaped += special ? std::format("&#{};", static_cast<int>(letter)) : std::string{letter};
  }
  return escaped;
}

std::string Swatch(int colour) {
  return std::format(R"(<i class="swatch" style="background:{}"></i>)", ColourOf(colour));
}

std::string LineChart(const std::vector<Series>& series, const std::string& x_label,
                      const std::string& y_label) {
  constexpr double kLeft = 52;
  constexpr double kRight = 500;
  constexpr double kTop = 12;
  constexpr double kBottom = 240;
  Point largest;
  double lowest = 0;
  for (const Series& each : series) {
    for (const auto* points : {&each.line, &each.dots, &each.crosses}) {
      for (const Point& point : *points) {
        largest = {std::max(largest.x, point.x), std::max(largest.y, point.y)};
        lowest = std::min(lowest, point.y);
      }
    }
  }
  const Axis across(0, largest.x, 1);
  const Axis up(lowest, largest.y, 1e-6);
  const auto x_of = [&](double x) { return kLeft + across.Share(x) * (kRight - kLeft); };
  const auto y_of = [&](double y) { return kBottom - up.Share(y) * (kBottom - kTop); };

  std::string svg = std::format(
      R"svg(<svg viewBox="0 0 520 280" role="img" aria-label="{1} by {0}"><text x="276" y="275">{0}</text><text transform="translate(12 126) rotate(-90)">{1}</text>)svg",
      EscapeHtml(x_label), EscapeHtml(y_label));
  for (int tick = up.first; tick <= up.ticks; ++tick) {
    svg += std::format(
        R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text class="end" x="46" y="{2:.1f}" dy="4">{3:g}</text>)",
        kLeft, kRight, y_of(tick * up.step), tick * up.step);
  }
  for (int tick = 0; tick <= across.ticks; ++tick)
    svg += std::format(R"(<text x="{:.1f}" y="256">{:.0f}</text>)", x_of(tick * across.step),
                       tick * across.step);
  for (const Series& each : series) {
    svg += std::format(R"(<g stroke="{}"><polyline {}points=")", ColourOf(each.colour),
                       each.colour < 0 ? R"(stroke-dasharray="4 4" )" : "");
    for (const Point& point : each.line)
      svg += std::format("{:.1f},{:.1f} ", x_of(point.x), y_of(point.y));
    svg += R"("/>)";
    for (const Point& dot : each.dots)
      svg += std::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}</title></circle>)",
                         x_of(dot.x), y_of(dot.y), EscapeHtml(dot.note));
    for (const Point& cross : each.crosses) {
      svg += std::format(
          R"(<path class="failure" d="M{:.1f} {:.1f}m-5-5l10 10m0-10l-10 10"><title>{}</title></path>)",
          x_of(cross.x), y_of(cross.y), EscapeHtml(cross.note));
    }
    svg += "</g>";
  }
  return svg + "</svg>";
}

std::string BarChart(const std::vector<Bar>& bars, double end) {
  for (const Bar& bar : bars)
    end = std::max({end, bar.value, bar.range ? bar.range->second : 0, 1e-12});
  std::string html = R"(<div class="bars">)";
  for (const Bar& bar : bars) {
    html += std::format(R"(<bdi>{}</bdi><div><b style="width:{:.1f}%;background:{}"></b>)",
                        EscapeHtml(bar.label), 100 * bar.value / end, ColourOf(bar.colour));
    if (bar.range)
      html +=
          std::format(R"(<u style="left:{:.1f}%;width:{:.1f}%"></u>)", 100 * bar.range->first / end,
                      100 * (bar.range->second - bar.range->first) / end);
    html += std::format("</div><span>{}</span>", EscapeHtml(bar.text));
  }
  return html + "</div>";
}

}  // namespace muster
