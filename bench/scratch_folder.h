#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "bench/store.h"

namespace sherwood::bench {

// Calls work(folder) with a new folder in `parent`, and then removes it.
template <typename Work>
void InScratchFolder(const std::string& parent, Work work) {
  std::string folder =
      std::filesystem::absolute(parent) / "sherwood-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    Fail("cannot make a folder in " + parent);
  work(folder);
  std::filesystem::remove_all(folder);
}

}  // namespace sherwood::bench
