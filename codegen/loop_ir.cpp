#include "codegen/loop_ir.h"

#include "ir/support/text.h"

namespace fusewright {
namespace {

constexpr size_t kLineWidth = 100;

class Printer {
 public:
  std::string print(const Function& function) && {
    for (const std::string& remark : function.remarks) line("// ", remark);
    if (!function.is_kernel) {
      line("DEVICE void");
    } else if (function.cluster > 1) {
      line("CLUSTER_KERNEL(", function.threads, ", ", function.resident_blocks, ", ", function.cluster, ')');
    } else {
      line("KERNEL(", function.threads, ", ", function.resident_blocks, ')');
    }
    std::string head = function.name + '(';
    for (const Parameter& parameter : function.parameters) {
      if (head.size() + parameter.type.size() + parameter.name.size() > kLineWidth) {
        line(head.substr(0, head.find_last_not_of(' ') + 1));
        head = "    ";
      }
      head +=
          text(parameter.type, ' ', parameter.name, &parameter == &function.parameters.back() ? "" : ", ");
    }
    block(head + ") ", function.body);
    return std::move(out_);
  }

  void operator()(const Declare& declare) {
    const char* storage = declare.storage == Storage::Shared ? "SHARED " : "";
    line(declare.storage == Storage::Constant ? "const " : storage, declare.type, ' ', declare.name,
         declare.elements > 0 ? text('[', declare.elements, ']') : "", declare.initial.empty() ? "" : " = ",
         declare.initial, ';');
  }

  void operator()(const Assign& assign) { line(assign.target, " = ", assign.value, ';'); }

  void operator()(const Invoke& invoke) {
    line(invoke.helper,
         invoke.template_arguments.empty() ? "" : text('<', join(invoke.template_arguments), '>'), '(',
         join(invoke.arguments), ");");
  }

  void operator()(const Unrolled& loop) {
    const std::string& name = loop.variable;
    const std::string range = loop.descends ? text(loop.count - 1, "; ", name, " >= 0; --")
                                            : text("0; ", name, " < ", loop.count, "; ++");
    block(text("UNROLL for (int ", name, " = ", range, name, ") "), loop.body);
  }

  void operator()(const Serial& loop) {
    const std::string& name = loop.variable;
    block(text("NO_UNROLL for (", loop.type, ' ', name, " = ", loop.first, "; ", name, " < ", loop.end, "; ",
               name, " += ", loop.stride, ") "),
          loop.body);
  }

  void operator()(const Guarded& guarded) {
    block(guarded.condition.empty() ? "" : text("if (", guarded.condition, ") "), guarded.body);
  }

  void operator()(const Alias& alias) { line("using ", alias.name, " = ", alias.type, ';'); }

  void operator()(const Remark& remark) {
    if (!out_.ends_with("{\n")) out_ += '\n';
    line("// ", remark.words);
  }

 private:
  template <class... Pieces>
  void line(const Pieces&... pieces) {
    out_.append(indent_, ' ');
    (append_text(out_, pieces), ...);
    out_ += '\n';
  }

  void block(const std::string& head, const Block& body) {
    line(head, '{');
    indent_ += 2;
    for (const Statement& statement : body) std::visit(*this, statement.is);
    indent_ -= 2;
    line('}');
  }

  std::string out_;
  size_t indent_ = 0;
};

}  // namespace

std::string print_cuda(const Function& function) { return Printer().print(function); }

}  // namespace fusewright
