#pragma once

#include <unistd.h>

#include <cstddef>
#include <fstream>
#include <string>

namespace sherwood {

// Returns a process's resident memory, or 0 if the system does not say.
inline size_t ResidentBytes(pid_t process = getpid()) {
  size_t mapped_pages = 0;
  size_t resident_pages = 0;
  std::ifstream("/proc/" + std::to_string(process) + "/statm") >>
      mapped_pages >> resident_pages;
  return resident_pages * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

// Returns the most resident memory that a process has had.
inline size_t PeakResidentBytes(pid_t process) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  for (std::string word; word != "VmHWM:" && status >> word;) {
  }
  size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes << 10;
}

}  // namespace sherwood
