#include <sherwood/client.h>

#include <iostream>
#include <vector>

#ifdef WITH_CUDA
#include <sherwood/cuda/lookup.h>
#endif

int main(int, char** argv) {
  const auto client = sherwood::Client::Connect(argv[1]).value();
  const auto table =
      client.CreateTable({"t", 1, sherwood::Sgd{0.5F}, sherwood::Constant{10}})
          .value();
  const std::vector<sherwood::Key> keys = {sherwood::KeyOf("a")};
  std::vector<float> row = {2};
  if (!table.Push(keys, row).ok() || !table.Pull(keys, row).ok()) return 1;
#ifdef WITH_CUDA
  std::cerr << sherwood::cuda::Lookup::Create(client).status() << "\n";
#endif
  std::cout << row[0] << "\n";
}
