#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "worker/trainer/text/jinja/value.h"

namespace muster::jinja {

struct Token {
  // A tag's tokens come between a kPrint or a kStatement and a kClose.
  enum class Kind : uint8_t { kText, kPrint, kStatement, kClose, kName, kLiteral, kSign, kEnd };

  Kind kind = Kind::kEnd;
  int line = 0;
  std::string text;
  Value literal;
};

// With white space trimmed as the tags and Transformers' settings ask. The last token is a kEnd.
std::vector<Token> Lex(std::string_view source);

struct Node {
  // Each comment lists the children.
  enum class Kind : uint8_t {
    kLiteral,
    kName,
    kList,       // Its items.
    kTuple,      // Likewise.
    kDict,       // Each key and its value.
    kNamed,      // The value of an argument, or any default of a parameter.
    kSpread,     // The list or dict that holds arguments.
    kAttribute,  // The object.
    kItem,       // The object and the key.
    kSlice,      // The object, the start, the stop and the step.
    kCall,       // The function and its arguments.
    kFilter,     // The value and the arguments.
    kTest,       // Likewise.
    kNot,        // The operand.
    kAnd,        // The two operands.
    kOr,         // Likewise.
    kOperator,   // Likewise.
    kChoice,     // The condition, the value if it holds, and the value if not.
    kCapture,    // A block, whose output is the value.
    kBlock,      // Statements.
    kPrint,      // The value.
    kIf,         // Each condition and its block.
    kFor,        // The target, the items, the condition on each, the block, and the block for none.
    kSet,        // The target and the value.
    kMacro,      // Its parameters and its block.
    kBreak,
    kContinue
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  std::string name;
  std::vector<Node> children;
  Value literal;
  int depth = 0;
};

// Returns a block.
Node Parse(std::vector<Token> tokens);

}  // namespace muster::jinja
