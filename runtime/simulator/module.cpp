#include "runtime/simulator/module.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>

#include "ir/support/error.h"
#include "runtime/simulator/host_compiler.h"
#include "runtime/support/files.h"

namespace fusewright::simulator {
namespace {

constexpr const char* kEntry = "fusewright_thread";

void* open_library(const std::string& shared_object) {
  // Linking each kernel against the maths library would take longer than offering it to all of them.
  [[maybe_unused]] static void* const maths = ::dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  const WorkFolder folder;
  // The loader takes equal paths for one library, even after the file is gone.
  const std::string path = folder.write(checksum_text(shared_object) + ".so", shared_object);
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorKind::Environment, "the simulator cannot load a kernel (", ::dlerror(),
         "); TMPDIR must name a folder whose files may be executed");
  }
  return library;
}

// The shared arrays are the functions' static variables. Only the symbol table knows their sizes.
std::vector<Extent> find_shared_arrays(const std::string& image, uintptr_t entry_address) {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image.data());  // the loader has accepted it
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(&image.at(header.e_shoff)), header.e_shnum);
  const auto table = std::ranges::find(sections, Elf64_Word{SHT_SYMTAB}, &Elf64_Shdr::sh_type);
  if (table == sections.end())
    fail(ErrorKind::Environment, "the simulator needs a kernel's symbols, but CXX strips them");
  std::vector<Extent> arrays;
  uintptr_t base = 0;
  for (const Elf64_Sym& symbol : std::span(reinterpret_cast<const Elf64_Sym*>(&image.at(table->sh_offset)),
                                           table->sh_size / sizeof(Elf64_Sym))) {
    const std::string_view name = &image.at(sections[table->sh_link].sh_offset + symbol.st_name);
    if (name == kEntry) base = entry_address - symbol.st_value;
    if (name.starts_with("_ZZ") && ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT &&
        sections[symbol.st_shndx].sh_type == SHT_NOBITS) {
      arrays.push_back({symbol.st_value, symbol.st_size});
    }
  }
  for (Extent& array : arrays) array.begin += base;
  std::ranges::sort(arrays, {}, &Extent::begin);
  return arrays;
}

}  // namespace

Module::Module(const std::string& shared_object, const Hooks& hooks)
    : library_(open_library(shared_object), ::dlclose),
      entry_(reinterpret_cast<decltype(entry_)>(symbol(kEntry))),
      declaration_(static_cast<const Declaration*>(symbol("fusewright_signature"))),
      shared_arrays_(find_shared_arrays(shared_object, reinterpret_cast<uintptr_t>(entry_))) {
  *static_cast<const Hooks**>(symbol("fusewright_hooks")) = &hooks;
}

void* Module::symbol(const char* name) const {
  void* address = ::dlsym(library_.get(), name);
  ensure(address != nullptr, "a simulated kernel lacks ", name);
  return address;
}

}  // namespace fusewright::simulator
