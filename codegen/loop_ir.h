// The loop IR: the statements of one kernel. Operands are C expressions without effects.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace fusewright {

struct Statement;
using Block = std::vector<Statement>;

enum class Storage : uint8_t { Constant, Register, Shared };

struct Declare {
  Storage storage = Storage::Constant;
  std::string type;
  std::string name;
  std::string initial;  // may be empty
  int elements = 0;     // 0 for a scalar
};

struct Assign {
  std::string target;
  std::string value;
};

// A device helper with an effect: a store, a combination at some level, an exchange or a barrier.
struct Invoke {
  std::string helper;
  std::vector<std::string> template_arguments;
  std::vector<std::string> arguments;
};

// Over a thread's registers, so always unrolled.
struct Unrolled {
  std::string variable;
  int count = 1;
  Block body;
  bool descends = false;
};

struct Serial {
  std::string type;
  std::string variable;
  std::string first;
  std::string end;
  std::string stride;
  Block body;
};

struct Guarded {
  std::string condition;  // if empty, the body is only a scope
  Block body;
};

struct Alias {
  std::string name;
  std::string type;
};

struct Remark {
  std::string words;
};

struct Statement {
  std::variant<Declare, Assign, Invoke, Unrolled, Serial, Guarded, Alias, Remark> is;
};

struct Parameter {
  std::string type;
  std::string name;
};

struct Function {
  std::vector<std::string> remarks;
  std::string name;
  int threads = 1;
  int resident_blocks = 1;
  int cluster = 1;
  std::vector<Parameter> parameters;
  Block body;
  bool is_kernel = true;
};

// The function alone, without the helpers that it uses.
std::string print_cuda(const Function& function);

}  // namespace fusewright
