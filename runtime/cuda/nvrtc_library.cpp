#include "runtime/cuda/nvrtc_library.h"

#include <filesystem>
#include <mutex>

#include "runtime/cuda/driver.h"
#include "runtime/support/files.h"
#include "runtime/support/fork_guard.h"

namespace fusewright {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestNvrtc = 12020;

std::mutex folders_mutex;
std::vector<std::string> given_folders;

// The wheels have no RUNPATH, so NVRTC finds its built-ins only if they are open already.
void preload_builtins(const NvrtcInfo& info) {
  std::error_code ignored;
  const fs::path builtins = fs::canonical(info.path, ignored)
                                .replace_filename(text("libnvrtc-builtins.so.", info.major, '.', info.minor));
  if (fs::exists(builtins, ignored)) const SharedLibrary library(builtins);
}

std::vector<int> supported_architectures(const SharedLibrary& library) {
  FUSEWRIGHT_IMPORT(get_count, nvrtcGetNumSupportedArchs);
  FUSEWRIGHT_IMPORT(get_all, nvrtcGetSupportedArchs);
  int count = 0;
  get_count(&count);
  std::vector<int> architectures(count);
  get_all(architectures.data());
  return architectures;
}

NvrtcLibrary open_nvrtc(const std::string& name) {
  const SharedLibrary library(name);
  FUSEWRIGHT_IMPORT(get_version, nvrtcVersion);
  NvrtcInfo info{.path = library.path_of("nvrtcVersion")};
  get_version(&info.major, &info.minor);
  // Earlier releases change the locale of the whole process, which no thread can undo safely.
  if (info.version() < kOldestNvrtc) {
    fail(ErrorKind::Environment, info.path, " is version ", info.major, '.', info.minor, ", but ",
         cuda_release(kOldestNvrtc), " or later is needed");
  }
  preload_builtins(info);
  std::error_code ignored;
  return {library, info, text(fs::file_size(info.path, ignored)), supported_architectures(library)};
}

// A driver runs the cubins of its own major release and of earlier ones.
std::vector<int> majors_by_preference() {
  if (installed_driver_version().value_or(13000) < 13000) return {12, 13};
  return {13, 12};
}

// Each ends in a slash, but for the empty one, which stands for the loader's path.
std::vector<std::string> search_prefixes() {
  std::vector<std::string> prefixes;
  const std::scoped_lock lock(folders_mutex);
  prefixes.reserve(given_folders.size());
  for (const std::string& folder : given_folders) prefixes.push_back(folder + '/');
  prefixes.emplace_back();
  for (const std::string& toolkit : {environment("CUDA_HOME"), environment("CUDA_PATH"),
                                     environment("CONDA_PREFIX"), text("/usr/local/cuda")}) {
    if (!toolkit.empty()) prefixes.insert(prefixes.end(), {toolkit + "/lib64/", toolkit + "/lib/"});
  }
  return prefixes;
}

// Upgrading `fusewright[cu12]` would keep an NVRTC that is installed already, so this names the wheel.
std::string install_command(int major, std::string_view versions) {
  const bool is_overridden = !environment("FUSEWRIGHT_NVRTC").empty();
  return text("run `pip install --upgrade 'nvidia-cuda-nvrtc", major == 12 ? "-cu12" : "", versions, "'`",
              is_overridden ? " and unset FUSEWRIGHT_NVRTC" : "");
}

NvrtcLibrary find_nvrtc() {
  const std::vector<int> majors = majors_by_preference();
  const std::string advice = text("Install it with `pip install 'fusewright[cu", majors.front(),
                                  "]'`, or set FUSEWRIGHT_NVRTC to the path of libnvrtc.so.");
  if (const std::string path = environment("FUSEWRIGHT_NVRTC"); !path.empty()) {
    try {
      return open_nvrtc(path);
    } catch (const Error& error) {
      fail(ErrorKind::Environment, "FUSEWRIGHT_NVRTC should name the NVRTC library, but is '", path, "' (",
           error.what(), "). ", advice);
    }
  }
  std::string attempts;
  for (const int major : majors) {
    for (const std::string& prefix : search_prefixes()) {
      const std::string name = text(prefix, "libnvrtc.so.", major);
      std::error_code ignored;
      if (!prefix.empty() && !fs::exists(name, ignored)) continue;
      try {
        return open_nvrtc(name);
      } catch (const Error& error) {
        attempts += text("\n  ", error.what());
      }
    }
  }
  fail(ErrorKind::Environment,
       "NVRTC 12.2 or later, which compiles the kernels, was not found in NVIDIA's wheels, on the "
       "loader's path or in a CUDA toolkit. ",
       advice, attempts);
}

}  // namespace

void set_nvrtc_folders(std::vector<std::string> folders) {
  const std::scoped_lock lock(folders_mutex);
  given_folders = std::move(folders);
}

std::string advice_on_newer_nvrtc() {
  const int major = majors_by_preference().front();
  return text(install_command(major, text('<', major + 1)), '.');
}

std::string advice_on_nvrtc_for_driver(int driver_version) {
  if (driver_version < kOldestNvrtc) return "Update the driver to release 535 or later.";
  return text("Update the driver, or ",
              install_command(driver_version / 1000, text("==", cuda_release(driver_version), ".*")), '.');
}

const NvrtcLibrary& nvrtc_library() {
  const ForkGuard guard;
  // A static whose initializer throws is tried again. It is never destroyed, since threads may outlive main.
  static const auto* const library = new NvrtcLibrary(find_nvrtc());
  return *library;
}

NvrtcInfo nvrtc_info() { return nvrtc_library().info; }

}  // namespace fusewright
