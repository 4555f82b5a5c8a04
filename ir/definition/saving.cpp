// Saves a Fusion as bytes, and loads it. One function lists the fields for both directions.
#include <cstring>

#include "ir/definition/fusion.h"

namespace fusewright {
namespace {

[[noreturn]] void refuse_saved() {
  fail(ErrorKind::Value, "these bytes are not a fusion that this build of Fusewright saved");
}

template <class T>
T blank() {
  if constexpr (std::is_same_v<T, Value>)
    return Value::none();
  else if constexpr (std::is_same_v<T, std::pair<int, Value>>)
    return {0, Value::none()};
  else
    return {};
}

// Appends fields to `bytes` or, if `IsLoading`, consumes them. Then it assigns to the fields.
template <bool IsLoading>
struct Archive {
  std::conditional_t<IsLoading, std::string_view, std::string> bytes;

  void operator()(auto&... fields) { (field(fields), ...); }

  template <class T>
    requires std::is_scalar_v<T>
  void field(T& number) {
    if constexpr (IsLoading) {
      if (bytes.size() < sizeof number) refuse_saved();
      std::memcpy(&number, bytes.data(), sizeof number);
      bytes.remove_prefix(sizeof number);
    } else {
      bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
    }
  }

  template <std::ranges::random_access_range List>
  void field(List& list) {
    size_t count = list.size();
    field(count);
    if (IsLoading && count > bytes.size()) refuse_saved();
    list.resize(count, blank<typename List::value_type>());
    for (auto& item : list) field(item);
  }

  template <class T>
  void field(std::optional<T>& optional) {
    bool is_set = optional.has_value();
    field(is_set);
    if (is_set) field(optional ? *optional : optional.emplace());
  }

  template <class T>
  void field(std::map<int, T>& map) {
    std::vector<std::pair<int, T>> items(map.begin(), map.end());
    field(items);
    map.insert(items.begin(), items.end());
  }

  template <class T>
  void field(std::pair<int, T>& pair) {
    (*this)(pair.first, pair.second);
  }

  void field(Scalar& scalar) {
    bool is_real = scalar.is_real();
    double real = scalar.as_real();
    int64_t integer = scalar.as_integer();
    (*this)(is_real, real, integer);
    scalar = is_real ? Scalar::real(real) : Scalar::integer(integer);
  }

  // A structured binding names every member, so one that is added later cannot be left out.
  void field(Value& value) {
    auto& [kind, dtype, storage, foldable, rank, id, input, fusion, constant] = value;
    (*this)(kind, dtype, storage, foldable, rank, id, input, constant);
    if (IsLoading) fusion = serial;
  }
  void field(Attributes& attributes) {
    auto& [op, reducer, position, axes, text, keep_axes, reverse, last_tie, expanded_too, wrap, is_product,
           stable] = attributes;
    (*this)(op, reducer, position, axes, text, keep_axes, reverse, last_tie, expanded_too, wrap, is_product,
            stable);
  }
  void field(Primitive& primitive) {
    auto& [opcode, operands, attributes, dtype, foldable, rank, label, needed] = primitive;
    (*this)(opcode, operands, attributes, dtype, foldable, rank, label, needed);
  }
  void field(InputDeclaration& input) {
    auto& [kind, dtype, sizes, sets_shape, written] = input;
    (*this)(kind, dtype, sizes, sets_shape, written);
  }

  uint64_t serial = 0;  // of the fusion being loaded
};

size_t checksum(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }

}  // namespace

void Fusion::visit_saved_fields(auto& archive) {
  archive(primitives_, inputs_, writes_, aliasing_outputs_, labels_, needed_, trailing_count_, output_count_,
          scatters_, checks_unused_);
}

// The checksum of the bytes finds damage. That of the printed fusion finds a build whose enumerators differ.
std::string Fusion::save() const {
  Archive<false> body;
  size_t of_text = checksum(str());
  body(of_text);
  Fusion(*this).visit_saved_fields(body);
  Archive<false> header;
  size_t of_bytes = checksum(body.bytes);
  header(of_bytes);
  return header.bytes + body.bytes;
}

Fusion Fusion::load(std::string_view bytes) {
  Fusion fusion;
  Archive<true> archive{bytes, fusion.serial_};
  size_t of_bytes = 0;
  size_t of_text = 0;
  archive(of_bytes);
  if (of_bytes != checksum(archive.bytes)) refuse_saved();
  archive(of_text);
  fusion.visit_saved_fields(archive);
  if (!archive.bytes.empty() || of_text != checksum(fusion.str())) refuse_saved();
  return fusion;
}

}  // namespace fusewright
