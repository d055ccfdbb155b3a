#include "worker/trainer/weights/pickle.h"

#include <cstring>
#include <map>

#include "common/base/error.h"

namespace muster {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

constexpr size_t kMaxOperations = 4'000'000;

void Require(bool holds) {
  if (!holds) FailInvalid("it is not a PyTorch file, or is damaged or cut short");
}

// The binary opcodes of protocols 2 to 5, as Python's pickletools describes them.
class Machine {
 public:
  Machine(std::string_view& bytes, std::vector<Value>& values) : bytes_(bytes), values_(values) {}

  size_t Run() {
    Require(bytes_.starts_with('\x80'));
    for (size_t count = 0; count < kMaxOperations; ++count) {
      const char opcode = Take(1)[0];
      if (opcode == '.') return Pop();
      if (!Literal(opcode) && !Container(opcode) && !Bookkeeping(opcode)) {
        FailInvalid("its pickle uses opcode {:#04x}, which plain weights don't need",
                    static_cast<uint8_t>(opcode));
      }
    }
    FailInvalid("its pickle has more than the limit of {} operations", kMaxOperations);
  }

 private:
  bool Literal(char opcode) {
    switch (opcode) {
      case 'N':
        return Push({});  // NONE
      case 'G':
        Take(8);
        return Push({});  // BINFLOAT
      case '\x88':
        return Push({Kind::kInteger, 1});  // NEWTRUE
      case '\x89':
        return Push({Kind::kInteger, 0});  // NEWFALSE
      case 'K':
        return Push({Kind::kInteger, Unsigned(1)});  // BININT1
      case 'M':
        return Push({Kind::kInteger, Unsigned(2)});  // BININT2
      case 'J':
        return Push(Signed(4));  // BININT
      case '\x8a':
        return Push(Signed(Unsigned(1)));  // LONG1
      case 'X':
      case 'T':
      case 'B':
        return PushString(Take(Unsigned(4)));  // BINUNICODE
      case '\x8c':
      case 'U':
      case 'C':
        return PushString(Take(Unsigned(1)));  // SHORT_BIN...
      case 'c':
        return PushGlobal(Line());  // GLOBAL
      case '\x93': {                // STACK_GLOBAL
        const auto parts = PopLast(2);
        return Push({.kind = Kind::kGlobal,
                     .text = values_[parts[0]].text.substr(0, 200) + "." +
                             values_[parts[1]].text.substr(0, 200)});
      }
      default:
        return false;
    }
  }

  bool Container(char opcode) {
    switch (opcode) {
      case '}':
        return Push({Kind::kDictionary});  // EMPTY_DICT
      case ')':
      case ']':
        return Push({Kind::kSequence});  // EMPTY_TUPLE
      case 't':
        return Push({.kind = Kind::kSequence, .items = PopToMark()});  // TUPLE
      case '\x85':
      case '\x86':
      case '\x87':  // TUPLE1 to 3
        return Push({.kind = Kind::kSequence, .items = PopLast(opcode - '\x84')});
      case 'a':
        return Extend(&Value::items, PopLast(1));  // APPEND
      case 'e':
        return Extend(&Value::items, PopToMark());  // APPENDS
      case 's':
        return Extend(&Value::entries, PopLast(2));  // SETITEM
      case 'u':
        return Extend(&Value::entries, PopToMark());  // SETITEMS
      case 'R':
      case '\x81':
        return Push({.kind = Kind::kCall, .items = PopLast(2)});  // REDUCE
      case 'Q':
        return Push({.kind = Kind::kPersistent, .items = PopLast(1)});  // BINPERSID
      default:
        return false;
    }
  }

  bool Bookkeeping(char opcode) {
    switch (opcode) {
      case '\x80':
        Take(1);
        break;  // PROTO
      case '\x95':
        Take(8);
        break;  // FRAME
      case '(':
        marks_.push_back(stack_.size());
        break;  // MARK
      case 'b':
        Pop();
        break;  // BUILD sets attributes, such as a state dict's _metadata.
      case 'q':
      case 'r':
        memo_[Unsigned(opcode == 'q' ? 1 : 4)] = Top();
        break;  // BINPUT
      case '\x94':
        memo_.emplace(std::ssize(memo_), Top());
        break;  // MEMOIZE
      case 'h':
      case 'j': {  // BINGET
        const auto found = memo_.find(Unsigned(opcode == 'h' ? 1 : 4));
        Require(found != memo_.end());
        stack_.push_back(found->second);
        break;
      }
      default:
        return false;
    }
    return true;
  }

  std::string_view Take(size_t count) {
    Require(count <= bytes_.size());
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

  std::string Line() {
    std::string line(Take(bytes_.find('\n')));
    Take(1);
    return line;
  }

  int64_t Unsigned(size_t size) {
    int64_t number = 0;
    std::memcpy(&number, Take(size).data(), size);
    return number;
  }

  Value Signed(size_t size) {
    const std::string_view digits = Take(size);
    if (size > sizeof(int64_t)) return {};
    int64_t number = size > 0 && (digits.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&number, digits.data(), size);
    return {Kind::kInteger, number};
  }

  bool Push(Value value) {
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
    return true;
  }
  bool PushString(std::string_view text) {
    return Push({.kind = Kind::kString, .text = std::string(text)});
  }
  bool PushGlobal(const std::string& module) {
    return Push({.kind = Kind::kGlobal, .text = module + "." + Line()});
  }

  bool Extend(std::vector<size_t> Value::* list, const std::vector<size_t>& added) {
    std::vector<size_t>& target = values_[Top()].*list;
    target.insert(target.end(), added.begin(), added.end());
    return true;
  }

  size_t Top() const {
    Require(!stack_.empty());
    return stack_.back();
  }
  size_t Pop() { return PopLast(1)[0]; }

  std::vector<size_t> PopLast(size_t count) {
    Require(count <= stack_.size());
    std::vector<size_t> popped(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  std::vector<size_t> PopToMark() {
    Require(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t mark = marks_.back();
    marks_.pop_back();
    return PopLast(stack_.size() - mark);
  }

  std::string_view& bytes_;
  std::vector<Value>& values_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::map<int64_t, size_t> memo_;  // Not hashed, since a file could choose keys that collide.
};

}  // namespace

Pickle::Pickle(std::string_view& bytes) : root_(Machine(bytes, values_).Run()) {}

const Value& Pickle::Item(const Value& value, size_t index, Kind kind) const {
  Require(index < value.items.size() && values_[value.items[index]].kind == kind);
  return values_[value.items[index]];
}

std::vector<std::string> Pickle::Globals() const {
  std::vector<std::string> names;
  for (const Value& value : values_) {
    if (value.kind == Kind::kGlobal) names.push_back(value.text);
  }
  return names;
}

}  // namespace muster
