#pragma once

#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "bench/loopback.h"
#include "cli/server_process.h"

namespace sherwood::bench {

inline std::string ScrapeMetrics(const ServerProcess& server) {
  const std::string_view request = "GET /metrics HTTP/1.0\r\n\r\n";
  const int fd = ConnectOnLoopback(server.After("metrics on "));
  std::string reply(1 << 20, '\0');
  const ssize_t size = send(fd, request.data(), request.size(), 0) < 0
                           ? -1
                           : recv(fd, reply.data(), reply.size(), MSG_WAITALL);
  if (size < 0 || reply.find("sherwood_table_rows") == std::string::npos)
    Fail("cannot scrape the server");
  close(fd);
  reply.resize(size);
  return reply;
}

// Over all the metric's labels.
inline double SumOf(const std::string& metrics, const std::string& name) {
  double sum = 0;
  for (const absl::string_view line : absl::StrSplit(metrics, '\n')) {
    if (double value = 0;
        line.substr(0, line.find_first_of("{ ")) == name &&
        absl::SimpleAtod(line.substr(line.rfind(' ')), &value))
      sum += value;
  }
  return sum;
}

}  // namespace sherwood::bench
