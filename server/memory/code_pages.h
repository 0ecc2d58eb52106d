#pragma once

namespace sherwood {

// Unmaps the pages of code and constants that the process has read so far. Any
// that it needs again come back from the page cache. Loading gRPC and the
// dozens of libraries behind it leaves many MiB resident that no call uses.
void ReleaseCodePages();

}  // namespace sherwood
