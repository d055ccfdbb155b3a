#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/cli/table.h"
#include "tests/unit/testing.h"

namespace muster {
namespace {

TEST(Labels, CannotLeaveTheirPlaceInALine) {
  EXPECT_EQ(OneLine("a\nb\rc\x1b[2Kd\u0085e\u2028f\xff"), "a\\nb�c�[2Kd�e\\u2028f�");
  EXPECT_EQ(OneLine("\u202eabc\u202c \u2067d\u2069"), R"(\u202eabc\u202c \u2067d\u2069)");
  EXPECT_EQ(Quoted("a\nb"), R"("a\nb")");
  EXPECT_EQ(FormatTable({{"a\n\u202eb\u202c", "c"}}), "a \\u202eb\\u202c  c\n");
}

TEST(Labels, KeepWhatRealWritingNeeds) {
  const std::string text = "שלום\u200f می\u200cخواهم 👩\u200d🔬 字";
  EXPECT_EQ(OneLine(text), text);
}

}  // namespace
}  // namespace muster
