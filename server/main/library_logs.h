#pragma once

namespace sherwood {

// Sends the errors of gRPC, protobuf and libevent to the server's log. gRPC's
// traces are left out, since they show each call's token.
void LogLibraryErrors();

}  // namespace sherwood
