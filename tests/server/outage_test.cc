// A restore from a store that goes away for a while.

#include "tests/server/shards.h"

namespace sherwood {
namespace {

// Files that pass for S3, and can only be read. Readers fail while it is away.
class FickleStore final : public BlobStore {
 public:
  explicit FickleStore(FileSystem& files)
      : files_(FileStore(files, "/saves")) {}

  std::string location() const override { return "s3://saves"; }
  absl::StatusOr<std::vector<std::string>> Folders() override {
    return files_->Folders();
  }
  absl::StatusOr<std::vector<std::string>> List(
      const std::string& folder) override {
    return files_->List(folder);
  }
  absl::StatusOr<std::map<std::string, std::string>> Survey(
      const std::string& file) override {
    return files_->Survey(file);
  }
  absl::StatusOr<std::unique_ptr<BlobReader>> Open(
      const BlobName& name) override {
    ASSIGN_OR_RETURN(auto file, files_->Open(name));
    if (name.file == "manifest") return file;
    return std::make_unique<Reader>(std::move(file), failures);
  }
  absl::StatusOr<std::unique_ptr<BlobWriter>> Create(const BlobName&,
                                                     uint64_t) override {
    return Away();
  }
  absl::Status Put(const BlobName&, Bytes, const std::string&) override {
    return Away();
  }
  absl::Status Remove(const BlobName&) override { return Away(); }

  std::atomic<int> failures = 0;  // So many reads of parts are yet to fail.

 private:
  static absl::Status Away() { return absl::FailedPreconditionError("away"); }

  struct Reader final : BlobReader {
    Reader(std::unique_ptr<BlobReader> file, std::atomic<int>& failures)
        : file(std::move(file)), failures(failures) {}
    std::string version() const override { return file->version(); }
    absl::StatusOr<uint64_t> Size() const override { return file->Size(); }
    absl::Status Read(uint64_t offset,
                      std::span<std::byte> out) const override {
      return failures-- > 0 ? Away() : file->Read(offset, out);
    }

    const std::unique_ptr<BlobReader> file;
    std::atomic<int>& failures;
  };

  const std::shared_ptr<BlobStore> files_;
};

TEST_F(SavedTest, ALoadOutlastsAnOutageOfS3) {
  const auto store = std::make_shared<FickleStore>(files_);
  Shards other(files_, 1, 4, {}, SIZE_MAX, store);
  Restorer& restorer = other.servers[0].checkpoints.restorer;
  const RestorePlan plan = {.id = 1, .checkpoint = "base", .confirm = true};
  Must(Await([&] { return restorer.Check(plan); }));
  store->failures = 2;
  Must(restorer.Commit(plan.id));
  Must(other.AwaitLoad());
  EXPECT_LT(store->failures, 0);
  EXPECT_TRUE(other.Rows() == shards_.Rows());
}

}  // namespace
}  // namespace sherwood
