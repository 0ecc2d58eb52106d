#pragma once

#include <zlib.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>

namespace sherwood {

// A new folder, which goes with this object.
class ScratchFiles {
 public:
  ScratchFiles()
      : folder_(std::filesystem::temp_directory_path() / "sherwood-XXXXXX") {
    if (mkdtemp(folder_.data()) == nullptr)
      throw std::runtime_error("cannot make " + folder_);
  }
  ScratchFiles(const ScratchFiles&) = delete;
  ~ScratchFiles() { std::filesystem::remove_all(folder_); }

  const std::string& folder() const { return folder_; }
  std::string Path(const std::string& name) const {
    return folder_ + "/" + name;
  }

  // These two return the file's path.
  std::string Write(const std::string& name, std::string_view bytes) const {
    std::filesystem::remove(Path(name));  // Truncating would wait for the disk.
    std::ofstream(Path(name), std::ios::binary) << bytes;
    return Path(name);
  }
  std::string WriteGzip(const std::string& name, std::string_view bytes) const {
    gzFile file = gzopen(Path(name).c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), file);
    gzclose(file);
    return Path(name);
  }

  std::string Read(const std::string& name) const {
    std::ifstream file(Path(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  std::set<std::string> Names() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder_))
      names.insert(entry.path().filename());
    return names;
  }

 private:
  std::string folder_;
};

}  // namespace sherwood
