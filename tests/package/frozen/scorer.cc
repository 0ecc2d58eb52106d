#include <sherwood/frozen_table.h>

#include <iostream>
#include <vector>

int main(int, char** argv) {
  const auto table = sherwood::FrozenTable::Open(argv[1]).value();
  const std::vector keys = {sherwood::KeyOf("a"), sherwood::KeyOf("b")};
  std::vector<float> rows(keys.size() * table.dim());
  if (!table.Lookup(keys, rows).ok()) return 1;
  std::cout << rows[0] << " " << rows[1] << "\n";
}
