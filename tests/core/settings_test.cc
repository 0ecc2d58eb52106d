#include "core/settings.h"

#include <cmath>

#include "os/address.h"
#include "tests/support/status_matchers.h"

namespace sherwood {
namespace {

TEST(Settings, BadOnesAreNamed) {
  EXPECT_FAILS(Complete({"t", 0}), kInvalidArgument,
               "dim must be from 1 to 4096");
  EXPECT_FAILS(Complete({"t", 4097}), kInvalidArgument, "not 4097");
  EXPECT_FAILS(Complete({"t", 1, Sgd{-1}}), kInvalidArgument,
               "sgd: lr must be 0 or more");
  EXPECT_FAILS(Complete({"t", 1, Sgd{NAN}}), kInvalidArgument,
               "lr must be a number");
  EXPECT_FAILS(Complete({"t", 1, Adagrad{.eps = 0}}), kInvalidArgument,
               "eps must be above 0");
  EXPECT_FAILS(Complete({"t", 1, Adam{.beta2 = 1}}), kInvalidArgument, "beta2");
  EXPECT_FAILS(Complete({"t", 1, Sgd{}, Uniform{1, 0}}), kInvalidArgument,
               "low");
  EXPECT_FAILS(Complete({"t", 1, Sgd{}, Normal{0, 3e38F}}), kInvalidArgument,
               "stddev");
  for (const std::string& name :
       {std::string(), std::string("../x"), std::string("a b"),
        std::string("a\n"), std::string(129, 'a')}) {
    EXPECT_FAILS(Complete({name, 1}), kInvalidArgument, "is not a table name");
  }
}

TEST(Settings, TheSeedDefaultsToTheNamesHash) {
  EXPECT_EQ(Must(Complete({"abc", 1})).seed, 0x78af5f94892f3950);
  EXPECT_EQ(Must(Complete({.name = "abc", .dim = 1, .seed = 0})).seed, 0);
}

TEST(Address, NeedsAHostAndAPort) {
  EXPECT_EQ(Must(ParseAddress("[::1]:80")).host, "::1");
  EXPECT_EQ(Must(ParseAddress("a.b:7440")).port, 7440);
  for (const char* bad : {"", "a", "a:", ":1", "a:65536", "a:-1", "::1:80",
                          "http://a:1", "unix:/a"}) {
    EXPECT_FAILS(ParseAddress(bad), kInvalidArgument, "HOST:PORT") << bad;
  }
}

}  // namespace
}  // namespace sherwood
