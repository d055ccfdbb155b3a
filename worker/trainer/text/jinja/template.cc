#include "worker/trainer/text/jinja/template.h"

#include <algorithm>
#include <ctime>
#include <deque>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/jinja/builtins.h"
#include "worker/trainer/text/jinja/syntax.h"

namespace muster::jinja {
namespace {

// Work is counted, and not timed, so that every rank comes to the same end. A step is a node, or
// this many bytes that an operation reads or makes.
constexpr int64_t kMaxSteps = 30'000'000;
constexpr size_t kBytesInStep = 16;
constexpr int kMaxNesting =
    5 * kMaxDepth;  // Of nodes, through all the macros that are being called.

struct Scope {
  std::shared_ptr<const Scope> outer;
  Namespace names;
};
using ScopePointer = std::shared_ptr<Scope>;

// As Python's dict(), from a dict or a list of pairs, and then the named arguments.
Members DictOf(const Arguments& given) {
  Members members;
  const auto set = [&](const Value& key, const Value& value) {
    const auto found = std::ranges::find(members, key, &Members::value_type::first);
    if (found != members.end()) {
      found->second = value;
    } else {
      if (members.size() >= 1000) FailInvalid("dict() takes at most 1,000 keys");
      members.emplace_back(key, value);
    }
  };
  for (const Value& first : given.positional) {
    if (first.IfDict() != nullptr) {
      for (const auto& [key, value] : *first.IfDict()) set(key, value);
      continue;
    }
    for (const Value& pair : first.Items()) {
      if (pair.Length() != 2) pair.FailAs("a pair");
      set(pair.Items()[0], pair.Items()[1]);
    }
  }
  for (const auto& [name, value] : given.named) set(name, value);
  return members;
}

Value Range(const Arguments& given) {
  const bool has_start = given.positional.size() > 1;
  const double start = has_start ? static_cast<double>(given.Get(0, "").Integer()) : 0;
  const auto stop = static_cast<double>(given.Get(has_start ? 1 : 0, "").Integer());
  const auto step = static_cast<double>(given.Get(2, "", int64_t{1}).Integer());
  if (step == 0 || (stop - start) / step > 100'000 ||
      std::max(std::abs(start), std::abs(stop)) > 0x1p52)
    FailInvalid("a range is longer than the limit of 100,000");
  List items;
  for (int i = 0; i < (stop - start) / step; ++i)
    items.emplace_back(static_cast<int64_t>(start + i * step));
  return items;
}

std::string FormatDate(std::chrono::year_month_day day, const std::string& format) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(std::chrono::sys_days(day));
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::string text(1000, '\0');
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &parts));
  return text;
}

Value LoopOf(const List& items, int64_t i) {
  const int64_t size = std::ssize(items);
  return Members{{"index0", i},
                 {"first", i == 0},
                 {"last", i + 1 == size},
                 {"index", i + 1},
                 {"length", size},
                 {"revindex", size - i},
                 {"revindex0", size - i - 1},
                 {"previtem", i > 0 ? items[i - 1] : Value::Undefined{"previtem"}},
                 {"nextitem", i + 1 < size ? items[i + 1] : Value::Undefined{"nextitem"}}};
}

class Renderer {
 public:
  std::string Render(const Node& root, const Json& variables, std::chrono::year_month_day today) {
    const auto scope = std::make_shared<Scope>();
    Namespace& names = scope->names;
    names["range"] = Function(Range);
    names["dict"] = Function(DictOf);
    names["namespace"] = Function([this](const Arguments& given) {
      steps_ += 100;  // It is kept to the end.
      Namespace& fields = namespaces_.emplace_back();
      for (const auto& [key, value] : DictOf(given)) fields[key.Text()] = value;
      return &fields;
    });
    names["raise_exception"] = Function([](const Arguments& given) -> Value {
      FailInvalid(
          "it says {}",
          Printable(Json(Printable(ToText(given.Get(0, "message")).substr(0, 500))).dump()));
    });
    names["strftime_now"] = Function([today](const Arguments& given) {
      return FormatDate(today, given.Get(0, "format").Text());
    });
    try {
      for (const auto& [name, value] : variables.items()) names[name] = Value::FromJson(value);
      return Capture(root, scope);
    } catch (const Error& error) {
      FailInvalid("line {}: {}", line_, error.what());
    }
  }

 private:
  using enum Node::Kind;
  enum class Exit : uint8_t { kEnd, kBreak, kContinue };

  void Spend(size_t bytes) {
    steps_ += static_cast<int64_t>(1 + bytes / kBytesInStep);
    if (steps_ > kMaxSteps) FailInvalid("it takes more than the limit of {} steps", kMaxSteps);
  }
  Value Charged(Value value) {
    Spend(value.weight());
    return value;
  }
  // An error ends the rendering, so the count needn't be put back then.
  auto Nested(const Node& node, const auto& work) {
    Spend(0);
    line_ = node.line;
    if (++nesting_ > kMaxNesting) FailInvalid("its macros call each other too deeply");
    auto result = work();
    --nesting_;
    return result;
  }

  std::string Capture(const Node& block, const ScopePointer& scope) {
    std::string out;
    Run(block, scope, out);
    return out;
  }

  Exit Run(const Node& node, const ScopePointer& scope, std::string& out) {
    return Nested(node, [&] { return RunStatement(node, scope, out); });
  }

  Exit RunStatement(const Node& node, const ScopePointer& scope, std::string& out) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case kBlock:
        for (const Node& statement : parts) {
          if (const Exit exit = Run(statement, scope, out); exit != Exit::kEnd) return exit;
        }
        return Exit::kEnd;
      case kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (Evaluate(parts[i], scope).IsTrue()) return Run(parts[i + 1], scope, out);
        }
        return Exit::kEnd;
      case kPrint:
        out += ToText(Charged(Evaluate(parts[0], scope)));
        RequireWeight(static_cast<double>(out.size()));
        return Exit::kEnd;
      case kFor:
        return Loop(parts, scope, out);
      case kSet:
        Assign(parts[0], Evaluate(parts[1], scope), scope);
        return Exit::kEnd;
      case kMacro:
        // A scope that its own macro kept alive would never be freed.
        scope->names[node.name] =
            Function([this, &node, home = std::weak_ptr(scope)](const Arguments& given) {
              return CallMacro(node, home.lock(), given);
            });
        return Exit::kEnd;
      default:
        return node.kind == kBreak ? Exit::kBreak : Exit::kContinue;
    }
  }

  // What a round sets is gone by the next.
  Exit Loop(const std::vector<Node>& parts, const ScopePointer& scope, std::string& out) {
    const auto scope_with = [&](const Value& item) {
      auto inner = std::make_shared<Scope>(scope);
      Assign(parts[0], item, inner);
      return inner;
    };
    List items = Evaluate(parts[1], scope).Items();
    Spend(items.size() * kBytesInStep);
    if (parts[2].kind != kLiteral || !parts[2].literal.IsTrue())
      std::erase_if(
          items, [&](const Value& item) { return !Evaluate(parts[2], scope_with(item)).IsTrue(); });
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      const ScopePointer inner = scope_with(items[i]);
      inner->names["loop"] = LoopOf(items, i);
      steps_ += 10;
      if (Run(parts[3], inner, out) == Exit::kBreak) break;
    }
    return items.empty() ? Run(parts[4], scope, out) : Exit::kEnd;
  }

  void Assign(const Node& target, const Value& value, const ScopePointer& scope) {
    if (target.kind == kName) {
      scope->names[target.name] = value;
    } else if (target.kind == kAttribute) {
      const Value owner = Evaluate(target.children[0], scope);
      if (owner.IfNamespace() == nullptr) owner.FailAs("a namespace");
      (*owner.IfNamespace())[target.name] = value;
    } else {
      const List items = Charged(value).Items();
      if (items.size() != target.children.size())
        FailInvalid("it unpacks {} into {}", Count(std::ssize(items), "value"),
                    Count(std::ssize(target.children), "name"));
      for (size_t i = 0; i < items.size(); ++i) Assign(target.children[i], items[i], scope);
    }
  }

  Value CallMacro(const Node& macro, const ScopePointer& home, const Arguments& given) {
    const auto scope = std::make_shared<Scope>(home);
    for (size_t i = 0; i + 1 < macro.children.size(); ++i) {
      const Node& parameter = macro.children[i];
      const bool is_given =
          i < given.positional.size() ||
          std::ranges::any_of(
              given.named, [&](const auto& each) { return each.first == parameter.name; });
      Spend(given.named.size() * kBytesInStep);
      scope->names[parameter.name] =
          is_given || parameter.children.empty()
              ? given.Get(i, parameter.name, Value::Undefined{parameter.name})
              : Evaluate(parameter.children[0], scope);
    }
    return Capture(macro.children.back(), scope);
  }

  // Those of a call, a filter or a test, which follow its first child.
  Arguments ArgumentsOf(const Node& node, const ScopePointer& scope) {
    Arguments arguments;
    for (const Node& each : std::span(node.children).subspan(1)) {
      if (each.kind == kNamed) {
        arguments.named.emplace_back(each.name, Evaluate(each.children[0], scope));
      } else if (each.kind == kSpread) {
        const Value all = Evaluate(each.children[0], scope);
        Spend(all.weight());
        if (each.name == "*") {
          std::ranges::copy(all.Items(), std::back_inserter(arguments.positional));
        } else {
          if (all.IfDict() == nullptr) all.FailAs("a dict");
          for (const auto& [key, value] : *all.IfDict())
            arguments.named.emplace_back(key.Text(), value);
        }
      } else {
        arguments.positional.push_back(Evaluate(each, scope));
      }
    }
    return arguments;
  }

  // A builtin may go through its arguments once for each item of x.
  void SpendOn(const Value& x, const Arguments& arguments) {
    size_t weight = 0;
    for (const Value& each : arguments.positional) weight += each.weight();
    for (const auto& [name, each] : arguments.named) weight += each.weight();
    const bool has_items = x.IfList() != nullptr || x.IfDict() != nullptr;
    Spend((has_items ? x.Length() * (weight + sizeof(Value)) : x.weight()) + weight);
  }

  Value Call(const Node& node, const ScopePointer& scope) {
    const Node& callee = node.children[0];
    const Arguments arguments = ArgumentsOf(node, scope);
    if (callee.kind == kAttribute) {
      const Value object = Evaluate(callee.children[0], scope);
      if (object.IsUndefined()) object.FailAs("");
      SpendOn(object, arguments);
      if (const std::optional<Value> result = CallMethod(object, callee.name, arguments))
        return *result;
      FailInvalid("Muster's Jinja has no method {} for this value", Quoted(callee.name));
    }
    const Value function = Evaluate(callee, scope);
    if (function.IfFunction() == nullptr) function.FailAs("a function");
    return (*function.IfFunction())(arguments);
  }

  Value Collect(const Node& node, const ScopePointer& scope) {
    List items;
    for (const Node& each : node.children) items.push_back(Evaluate(each, scope));
    if (node.kind != kDict)
      return {items, node.kind == kList ? Value::Sequence::kList : Value::Sequence::kTuple};
    Members members;
    for (size_t i = 0; i < items.size(); i += 2) members.emplace_back(items[i], items[i + 1]);
    return members;
  }

  Value Evaluate(const Node& node, const ScopePointer& scope) {
    return Nested(node, [&] { return Compute(node, scope); });
  }

  Value Compute(const Node& node, const ScopePointer& scope) {
    const auto part = [&](size_t i) { return Evaluate(node.children[i], scope); };
    switch (node.kind) {
      case kName:
        for (const Scope* each = scope.get(); each != nullptr; each = each->outer.get()) {
          if (const auto found = each->names.find(node.name); found != each->names.end())
            return found->second;
        }
        return Value::Undefined{node.name};
      case kList:
      case kTuple:
      case kDict:
        return Collect(node, scope);
      case kAttribute:
      case kItem: {
        const Value object = part(0);
        if (object.IfList() == nullptr) SpendOn(object, {});
        return ItemOf(object, node.kind == kItem ? part(1) : node.name);
      }
      case kSlice: {
        const Value object = part(0);
        SpendOn(object, {});
        return SliceOf(object, part(1), part(2), part(3));
      }
      case kCall:
        return Charged(Call(node, scope));
      case kFilter:
      case kTest: {
        const Value x = part(0);
        const Arguments arguments = ArgumentsOf(node, scope);
        if (node.kind == kTest ? !arguments.positional.empty()
                               : node.name != "length" || x.IfText() != nullptr)
          SpendOn(Charged(x), arguments);
        return node.kind == kTest ? PassesTest(node.name, x, arguments)
                                  : Charged(ApplyFilter(node.name, x, arguments));
      }
      case kNot:
        return !part(0).IsTrue();
      case kAnd:
      case kOr: {
        const Value left = part(0);
        return left.IsTrue() == (node.kind == kOr) ? left : part(1);
      }
      case kOperator: {
        const Value left = Charged(part(0));
        return Charged(Operate(node.name, left, Charged(part(1))));
      }
      case kChoice:
        return part(part(0).IsTrue() ? 1 : 2);
      case kCapture:
        return Capture(node.children[0], std::make_shared<Scope>(scope));
      default:
        return node.literal;
    }
  }

  std::deque<Namespace> namespaces_;  // They may hold each other, so they are freed together.
  int64_t steps_ = 0;
  int nesting_ = 0;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string_view source) : root_(std::make_shared<Node>(Parse(Lex(source)))) {}

std::string Template::Render(const Json& variables, std::chrono::year_month_day today) const {
  return Renderer().Render(*root_, variables, today);
}

}  // namespace muster::jinja
