#include "runtime/support/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>

#include "ir/support/text.h"
#include "runtime/support/files.h"
#include "tests/runtime/at_once.h"
#include "tests/runtime/scratch.h"

namespace fusewright {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  std::string path_of(std::string_view key) const {
    return text(cache.folder(), '/', checksum_text(key), ".fwc");
  }

  ScratchFolder scratch;
  DiskCache cache{scratch.path() + "/made/on/demand/"};
};

TEST_F(DiskCacheTest, GivesBackAnyBytesFromAPrivateFolder) {
  const std::string bytes("a\0\n\xff", 4);
  EXPECT_EQ(cache.read("key"), std::nullopt);
  cache.write("key", bytes);
  EXPECT_EQ(cache.read("key"), bytes);
  EXPECT_EQ(fs::status(cache.folder()).permissions(), fs::perms::owner_all);
}

TEST_F(DiskCacheTest, AnyFlippedByteOrCutIsAMissThatAWriteRepairs) {
  cache.write("key", "bytes");
  const std::string entry = read_file(path_of("key")).value_or("");
  ASSERT_FALSE(entry.empty());
  for (size_t at = 0; at < entry.size(); ++at) {
    std::string flipped = entry;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, entry.substr(0, at)}) {
      ASSERT_TRUE(write_file_atomically(path_of("key"), damaged));
      EXPECT_EQ(cache.read("key"), std::nullopt) << at;
    }
  }
  cache.write("key", "bytes");
  EXPECT_EQ(cache.read("key"), "bytes");
}

TEST_F(DiskCacheTest, ComparesTheWholeKey) {
  cache.write("key and more", "bytes");
  fs::copy_file(path_of("key and more"), path_of("key"));
  EXPECT_EQ(cache.read("key"), std::nullopt);
}

TEST_F(DiskCacheTest, AnUnusableFolderIsAMiss) {
  ASSERT_TRUE(write_file_atomically(scratch.path() + "/file", ""));
  for (const std::string& folder : {scratch.path() + "/file", scratch.path() + "/file/below", text()}) {
    const DiskCache unusable(folder);
    unusable.write("key", "bytes");
    unusable.clear();
    EXPECT_EQ(unusable.read("key"), std::nullopt);
    EXPECT_EQ(unusable.usage().entries, 0);
  }
}

TEST_F(DiskCacheTest, IgnoresAFolderThatAnyoneMayWrite) {
  cache.write("key", "bytes");
  fs::permissions(cache.folder(), fs::perms::all);
  EXPECT_EQ(cache.read("key"), std::nullopt);
}

TEST_F(DiskCacheTest, IgnoresAnEntryThatAnotherUserMayHaveWritten) {
  cache.write("key", "bytes");
  fs::permissions(path_of("key"), fs::perms::group_write, fs::perm_options::add);
  EXPECT_EQ(cache.read("key"), std::nullopt);
  cache.write("key", "bytes");
  if (::chown(path_of("key").c_str(), ::geteuid() + 1, -1) == 0) {  // only root may
    EXPECT_EQ(cache.read("key"), std::nullopt);
  }
  ASSERT_EQ(::mkfifo(path_of("pipe").c_str(), S_IRWXU), 0);
  EXPECT_EQ(cache.read("pipe"), std::nullopt);
}

TEST_F(DiskCacheTest, IgnoresAnotherFormat) {
  cache.write("key", "bytes");
  std::string entry = read_file(path_of("key")).value_or("");
  ASSERT_TRUE(entry.starts_with("fusewright cache 1\n"));
  entry[entry.find('1')] = '2';
  ASSERT_TRUE(write_file_atomically(path_of("key"), entry));
  EXPECT_EQ(cache.read("key"), std::nullopt);
}

TEST_F(DiskCacheTest, SweepsUpWhatAKilledWriterLeftButNotWhatOneIsWriting) {
  const DiskCache small(cache.folder(), 2500);
  small.write("key", "bytes");
  const std::string abandoned = path_of("killed") + ".AbCdEf";
  const std::string in_progress = path_of("slow") + ".AbCdEf";
  ASSERT_TRUE(write_file_atomically(abandoned, "part") && write_file_atomically(in_progress, "part"));
  fs::last_write_time(abandoned, fs::file_time_type::clock::now() - std::chrono::hours(2));
  small.write("new", std::string(1000, 'x'));
  EXPECT_FALSE(fs::exists(abandoned));
  EXPECT_TRUE(fs::exists(in_progress));
}

TEST_F(DiskCacheTest, ReadersSeeWholeEntriesWhileOthersWriteEvictAndClear) {
  constexpr int64_t kCap = 20'000;
  const DiskCache small(cache.folder(), kCap);
  at_once(8, [&](int thread) {
    for (int k = 0; k < 40; ++k) {
      const char letter = static_cast<char>('a' + (k + thread) % 7);
      const std::string bytes(5000, letter);
      small.write(text(letter), bytes);
      EXPECT_EQ(small.read(text(letter)).value_or(bytes), bytes);
      if (k == 5 * thread) small.clear();
    }
  });
  small.write("last", std::string(5000, 'z'));
  EXPECT_NE(small.read("last"), std::nullopt);
  EXPECT_LE(small.usage().bytes, kCap);
}

TEST_F(DiskCacheTest, DropsWhatWasUsedLongestAgo) {
  const DiskCache small(cache.folder(), 2500);
  const std::string bytes(1000, 'x');
  const auto now = fs::file_time_type::clock::now();
  small.write("read", bytes);
  small.write("unread", bytes);
  fs::last_write_time(path_of("read"), now - std::chrono::hours(2));
  fs::last_write_time(path_of("unread"), now - std::chrono::hours(1));
  EXPECT_EQ(small.read("read"), bytes);
  small.write("new", bytes);
  EXPECT_EQ(small.read("unread"), std::nullopt);
  EXPECT_EQ(small.usage().entries, 2);
}

TEST_F(DiskCacheTest, ClearsItsOwnFilesOnly) {
  cache.write("key", "bytes");
  ASSERT_TRUE(write_file_atomically(path_of("killed") + ".AbCdEf", "part"));
  ASSERT_TRUE(write_file_atomically(cache.folder() + "notes.txt", "mine"));
  cache.clear();
  EXPECT_EQ(cache.usage().bytes, 0);
  EXPECT_EQ(read_file(cache.folder() + "notes.txt"), "mine");
}

}  // namespace
}  // namespace fusewright
