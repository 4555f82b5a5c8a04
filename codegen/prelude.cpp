// Cuts the embedded text of codegen/device/ into sections at its `// @helper` lines, and links them by name.
#include "codegen/prelude.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "codegen/device_text.h"
#include "codegen/op_helpers.h"
#include "ir/ops.h"
#include "ir/support/error.h"

namespace fusewright {
namespace {

// Every operation needs a section `// @helper op_<name>` in codegen/device/.
#define FUSEWRIGHT_ROW(id, name, ...) static_assert(HAS_DEVICE_HELPER_op_##name);
FUSEWRIGHT_OPS(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW

// The build puts a marker with no names before each file, so a file's opening comment is in no kernel.
constexpr std::string_view kMarker = "\n// @helper";

constexpr bool is_token_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

// Calls `visit` with every identifier or number that is not in a line comment or a string.
template <class Visit>
void for_each_token(std::string_view code, Visit visit) {
  for (size_t at = 0; at < code.size();) {
    if (is_token_character(code[at])) {
      const size_t begin = at;
      while (at < code.size() && is_token_character(code[at])) ++at;
      visit(code.substr(begin, at - begin));
    } else if (code[at] == '/' && code.substr(at, 2) == "//") {
      at = code.find('\n', at);
    } else if (code[at] == '"') {
      at = std::min(code.find('"', at + 1), code.size()) + 1;
    } else {
      ++at;
    }
  }
}

class Helpers {
 public:
  explicit Helpers(std::string_view all) {
    for (size_t marker = all.find(kMarker); marker != std::string_view::npos;) {
      const size_t names = marker + kMarker.size();
      const size_t code = all.find('\n', names);
      marker = all.find(kMarker, code);
      add_section(all.substr(names, code - names), all.substr(code, marker - code).substr(1));
    }
  }

  std::string used_by(std::string_view body) const {
    std::vector<bool> wanted(sections_.size());
    for (const size_t section : sections_named_in(body)) wanted[section] = true;
    for (size_t section = sections_.size(); section-- > 0;) {
      if (!wanted[section]) continue;
      for (const size_t used : sections_[section].uses) wanted[used] = true;
    }
    std::string prelude;
    for (size_t section = 0; section < sections_.size(); ++section) {
      if (wanted[section]) prelude.append(sections_[section].code).append("\n\n");
    }
    return prelude;
  }

 private:
  struct Section {
    std::string_view code;
    std::vector<size_t> uses;  // the sections that it names, which are all earlier
  };

  void add_section(std::string_view names, std::string_view code) {
    while (code.ends_with('\n')) code.remove_suffix(1);
    sections_.push_back({code, sections_named_in(code)});
    for_each_token(names, [&](std::string_view name) {
      ensure(section_of_.emplace(name, sections_.size() - 1).second, "two sections define the helper ", name);
    });
  }

  std::vector<size_t> sections_named_in(std::string_view code) const {
    std::vector<size_t> named;
    for_each_token(code, [&](std::string_view token) {
      const auto found = section_of_.find(token);
      if (found != section_of_.end()) named.push_back(found->second);
    });
    return named;
  }

  std::vector<Section> sections_;
  std::unordered_map<std::string_view, size_t> section_of_;
};

}  // namespace

std::string prelude_for(std::string_view body) {
  static const Helpers helpers(kDeviceText);
  return helpers.used_by(body);
}

}  // namespace fusewright
