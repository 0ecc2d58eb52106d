#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

#include "absl/status/statusor.h"

namespace sherwood {

inline absl::Status StatusIn(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusIn(const absl::StatusOr<T>& result) {
  return result.status();
}

// These end the test if a call has failed.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

template <typename Result>
testing::AssertionResult Fails(const Result& result, absl::StatusCode code,
                               const std::string& text) {
  const absl::Status status = StatusIn(result);
  if (status.code() == code &&
      status.ToString().find(text) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << status << ", and not " << code << " with '" << text << "'";
}

// As in EXPECT_FAILS(client.OpenTable("x"), kNotFound, "no table").
#define EXPECT_FAILS(result, code, text) \
  EXPECT_TRUE(Fails((result), absl::StatusCode::code, (text)))

}  // namespace sherwood
