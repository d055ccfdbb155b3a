#include <string_view>

// The assembler takes in the five megabytes at once, where the compiler would parse them.
asm(".pushsection .rodata\n"
    "kMusterPlotly: .incbin \"" MUSTER_PLOTLY
    "\"\n"
    ".byte 0\n"
    ".popsection");
extern "C" const char kMusterPlotly[];  // NOLINT(modernize-avoid-c-arrays): the label above.

namespace muster {

std::string_view PlotlyScript() { return kMusterPlotly; }

}  // namespace muster
