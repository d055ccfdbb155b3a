#include <algorithm>
#include <initializer_list>
#include <optional>
#include <utility>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/jinja/syntax.h"

namespace muster::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

// One function for each level of precedence, from the loosest.
class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Stops just inside the tag that starts with one of `ends`, or with none at the template's end.
  Node Block(Words ends) {
    const Nesting nesting(*this);
    Node block = Make(kBlock);
    for (;;) {
      if (Peek().kind == Token::Kind::kEnd) {
        if (ends.size() == 0) return block;
        Fail(std::format("{} is missing", *std::rbegin(ends)));
      }
      const Token& token = tokens_[next_++];
      if (token.kind == Token::Kind::kStatement && Sees(ends)) return block;
      Adopt(block, token.kind == Token::Kind::kStatement ? Statement()
                   : token.kind == Token::Kind::kText    ? Make(kPrint, "", Literal(token.literal))
                                                         : Closed(Make(kPrint, "", Tuple(true))));
    }
  }

 private:
  using enum Node::Kind;

  class Nesting {
   public:
    explicit Nesting(Parser& parser) : parser_(parser) { parser.RequireDepth(++parser.nesting_); }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --parser_.nesting_; }

   private:
    Parser& parser_;
  };

  [[noreturn]] void Fail(std::string_view why) const {
    FailInvalid("line {}: {}", Peek().line, why);
  }
  void RequireDepth(int depth) const {
    if (depth > kMaxDepth) Fail(std::format("it nests past the limit of {} levels", kMaxDepth));
  }
  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  bool Sees(Words words) const { return std::ranges::count(words, Peek().text) > 0; }
  bool Skip(std::string_view word) {
    if (!Sees({word})) return false;
    ++next_;
    return true;
  }
  void Expect(std::string_view word) {
    if (!Skip(word)) Fail(std::format("expected {}", word));
  }
  std::string Name() {
    if (Peek().kind != Token::Kind::kName) Fail("expected a name");
    return tokens_[next_++].text;
  }
  Node Closed(Node node = {}) {
    if (Peek().kind != Token::Kind::kClose)
      Fail(std::format("Muster's Jinja expected the tag's end, and found {}", Quoted(Peek().text)));
    ++next_;
    return node;
  }

  void Adopt(Node& parent, Node child) const {
    RequireDepth(parent.depth = std::max(parent.depth, child.depth + 1));
    parent.children.push_back(std::move(child));
  }
  template <typename... Children>
  Node Make(Node::Kind kind, std::string name = "", Children... children) const {
    Node node{kind, Peek().line, std::move(name)};
    (Adopt(node, std::move(children)), ...);
    return node;
  }
  Node Literal(Value value) const { return {.line = Peek().line, .literal = std::move(value)}; }

  // From the end of the opening tag to the end of the closing one.
  Node Body(std::string_view end) {
    Closed();
    Node block = Block({end});
    ++next_;
    return Closed(std::move(block));
  }

  Node Statement() {
    const std::string word = Name();
    if (word == "if") return If();
    if (word == "for") return For();
    if (word == "set") return Set();
    if (word == "macro") return Macro();
    if (word == "generation") return Body("endgeneration");  // It only marks the replies.
    if (word == "filter") return Make(kPrint, "", FilteredBody("endfilter", /*has_filter=*/true));
    if (word != "break" && word != "continue")
      Fail(std::format("Muster's Jinja has no tag {} here", Quoted(word)));
    return Closed(Make(word == "break" ? kBreak : kContinue));
  }

  Node If() {
    Node node = Make(kIf);
    for (std::string word = "if"; word != "endif"; word = Name()) {
      Adopt(node, Closed(word == "else" ? Literal(true) : Tuple(false)));
      Adopt(node, word == "else" ? Block({"endif"}) : Block({"elif", "else", "endif"}));
    }
    return Closed(std::move(node));
  }

  Node For() {
    Node node = Make(kFor, "", Target());
    Expect("in");
    Adopt(node, Tuple(false));
    Adopt(node, Closed(Skip("if") ? Expression() : Literal(true)));
    Adopt(node, Block({"else", "endfor"}));
    Adopt(node, Name() == "else" ? Body("endfor") : Closed(Make(kBlock)));
    return node;
  }

  Node Set() {
    Node target = Target();
    if (Skip(".")) target = Make(kAttribute, Name(), std::move(target));
    return Make(kSet, "", std::move(target),
                Skip("=") ? Closed(Tuple(true)) : FilteredBody("endset", Skip("|")));
  }

  // The filters are written before the block that they apply to.
  Node FilteredBody(std::string_view end, bool has_filter) {
    std::vector<Node> filters;
    for (; has_filter; has_filter = Skip("|")) filters.push_back(Filter(Node()));
    Node value = Make(kCapture, "", Body(end));
    for (Node& filter : filters) {
      RequireDepth(filter.depth += value.depth);
      filter.children[0] = std::move(value);
      value = std::move(filter);
    }
    return value;
  }

  Node Macro() {
    Node node = Make(kMacro, Name());
    Expect("(");
    Separated(")", [&] {
      Node parameter = Make(kNamed, Name());
      if (Skip("=")) Adopt(parameter, Expression());
      Adopt(node, std::move(parameter));
    });
    Adopt(node, Body("endmacro"));
    return node;
  }

  Node Target() {
    const bool bracketed = Skip("(");
    Node names = Make(kTuple, "", Make(kName, Name()));
    while (Skip(",")) Adopt(names, Make(kName, Name()));
    if (bracketed) Expect(")");
    return names.children.size() == 1 ? std::move(names.children[0]) : std::move(names);
  }

  void Separated(std::string_view close, const std::function<void()>& read) {
    while (!Skip(close)) {
      read();
      if (!Sees({close})) Expect(",");
    }
  }

  Node Tuple(bool with_choice) {
    Node first = with_choice ? Expression() : Or();
    if (!Sees({","})) return first;
    Node tuple = Make(kTuple, "", std::move(first));
    while (Skip(",") && !Sees({")"}) && Peek().kind != Token::Kind::kClose)
      Adopt(tuple, with_choice ? Expression() : Or());
    return tuple;
  }

  Node Expression() {
    const Nesting nesting(*this);
    Node value = Or();
    while (Skip("if")) {
      Node condition = Or();
      value = Make(kChoice, "", std::move(condition), std::move(value),
                   Skip("else") ? Expression() : Literal({}));
    }
    return value;
  }

  Node Chain(Node::Kind kind, Words signs, Node (Parser::*operand)()) {
    Node left = (this->*operand)();
    while (Sees(signs)) {
      const std::string sign = tokens_[next_++].text;
      left = Make(kind, sign, std::move(left), (this->*operand)());
    }
    return left;
  }
  Node Or() { return Chain(kOr, {"or"}, &Parser::And); }
  Node And() { return Chain(kAnd, {"and"}, &Parser::Not); }
  Node Not() {
    if (!Skip("not")) return Comparison();
    const Nesting nesting(*this);
    return Make(kNot, "", Not());
  }
  Node Comparison() {
    Node left = Sum();
    const auto sees_sign = [&] {
      return Sees({"==", "!=", "<", "<=", ">", ">=", "in"}) ||
             (Sees({"not"}) && Peek(1).text == "in");
    };
    // a < b < c is a < b and b < c. Only a short b is copied, since copies of copies would grow
    // without bound.
    std::optional<Node> all;
    while (sees_sign()) {
      std::string sign = Skip("not") ? "not " : "";
      sign += tokens_[next_++].text;
      Node right = Sum();
      if (sees_sign() && right.depth > 3)
        Fail("Muster's Jinja has chains of comparisons only between short values");
      Node next = sees_sign() ? right : Node();
      Node comparison =
          Make(kOperator, sign, std::exchange(left, std::move(next)), std::move(right));
      all = all ? Make(kAnd, "", std::move(*all), std::move(comparison)) : std::move(comparison);
    }
    return all ? std::move(*all) : std::move(left);
  }
  Node Sum() { return Chain(kOperator, {"+", "-"}, &Parser::Joined); }
  Node Joined() { return Chain(kOperator, {"~"}, &Parser::Product); }
  Node Product() { return Chain(kOperator, {"*", "/", "//", "%"}, &Parser::Power); }
  Node Power() { return Chain(kOperator, {"**"}, &Parser::Filtered); }

  Node Filtered() {
    Node value = Signed();
    while (Sees({"|", "is"})) value = Skip("|") ? Filter(std::move(value)) : Test(std::move(value));
    return value;
  }

  Node Filter(Node value) {
    Node filter = Make(kFilter, Name(), std::move(value));
    if (Skip("(")) ReadArguments(filter);
    return filter;
  }

  Node Test(Node value) {
    Expect("is");
    const bool negated = Skip("not");
    Node test = Make(kTest, Name(), std::move(value));
    if (Skip("(")) {
      ReadArguments(test);
    } else if (Peek().kind == Token::Kind::kLiteral || Sees({"[", "{"}) ||
               (Peek().kind == Token::Kind::kName && !Sees({"else", "or", "and", "if"}))) {
      Adopt(test, Postfixed());
    }
    return negated ? Make(kNot, "", std::move(test)) : std::move(test);
  }

  Node Signed() {
    if (!Sees({"-", "+"})) return Postfixed();
    const Nesting nesting(*this);
    const std::string sign = tokens_[next_++].text;
    return Make(kOperator, sign, Literal(int64_t{0}), Signed());
  }

  void ReadArguments(Node& call) {
    Separated(")", [&] {
      if (Skip("**")) return Adopt(call, Make(kSpread, "**", Expression()));
      if (Skip("*")) return Adopt(call, Make(kSpread, "*", Expression()));
      if (Peek(1).text != "=") return Adopt(call, Expression());
      const std::string name = Name();
      Expect("=");
      Adopt(call, Make(kNamed, name, Expression()));
    });
  }

  Node Postfixed() {
    for (Node value = Primary();;) {
      if (Skip("(")) {
        value = Make(kCall, "", std::move(value));
        ReadArguments(value);
      } else if (Skip("[")) {
        value = Subscript(std::move(value));
      } else if (!Skip(".")) {
        return value;
      } else if (Peek().kind == Token::Kind::kLiteral) {
        value = Make(kItem, "", std::move(value), Literal(tokens_[next_++].literal));
      } else {
        value = Make(kAttribute, Name(), std::move(value));
      }
    }
  }

  Node Subscript(Node object) {
    const auto bound = [&] { return Sees({":", "]"}) ? Literal(nullptr) : Expression(); };
    Node node = Make(kItem, "", std::move(object), bound());
    if (Skip(":")) {
      node.kind = kSlice;
      Adopt(node, bound());
      Adopt(node, Skip(":") ? bound() : Literal(nullptr));
    }
    Expect("]");
    return node;
  }

  Node Primary() {
    if (Peek().kind == Token::Kind::kLiteral) return Literals();
    if (Peek().kind == Token::Kind::kName) {
      const std::string name = Name();
      if (name == "none" || name == "None") return Literal(nullptr);
      if (name == "true" || name == "True") return Literal(true);
      return name == "false" || name == "False" ? Literal(false) : Make(kName, name);
    }
    Node node = Make(kTuple);
    if (Skip("(")) {
      if (!Sees({")"})) node = Tuple(true);
      Expect(")");
    } else if (Skip("[")) {
      node.kind = kList;
      Separated("]", [&] { Adopt(node, Expression()); });
    } else if (Skip("{")) {
      node.kind = kDict;
      Separated("}", [&] {
        Adopt(node, Expression());
        Expect(":");
        Adopt(node, Expression());
      });
    } else {
      Fail(std::format("Muster's Jinja expected a value, and found {}", Quoted(Peek().text)));
    }
    return node;
  }

  // Strings side by side are one.
  Node Literals() {
    if (Peek().literal.IfText() == nullptr) return Literal(tokens_[next_++].literal);
    std::string text;
    while (Peek().kind == Token::Kind::kLiteral && Peek().literal.IfText() != nullptr)
      text += tokens_[next_++].literal.Text();
    return Literal(text);
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace

Node Parse(std::vector<Token> tokens) { return Parser(std::move(tokens)).Block({}); }

}  // namespace muster::jinja
