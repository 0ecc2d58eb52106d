add_library(sherwood_s3 STATIC
  bucket.cc credential_process.cc credentials.cc download.cc endpoint.cc http.cc
  profile.cc s3_store.cc signature.cc upload.cc)
target_link_libraries(sherwood_s3
  PUBLIC sherwood_core absl::time
  PRIVATE CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json pugixml::pugixml)
