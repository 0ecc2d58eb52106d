#include "server/main/flags.h"
#include "server/main/serve.h"

int main(int argc, char** argv) {
  const auto parsed = sherwood::ParseServerFlags(argc, argv);
  const auto* flags = std::get_if<sherwood::ServerFlags>(&parsed);
  return flags != nullptr ? sherwood::RunServer(*flags)
                          : *std::get_if<int>(&parsed);
}
