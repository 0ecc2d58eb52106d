if(NOT CMAKE_BUILD_TYPE AND NOT SHERWOOD_SANITIZE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
include_directories(${PROJECT_SOURCE_DIR})

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# A fused multiply-add rounds once where other CPUs round twice, and stored
# values must have the same bits everywhere.
set(flags -ffp-contract=off -fno-math-errno -fno-semantic-interposition
          -Wall -Wextra -Wno-missing-field-initializers)
if(SHERWOOD_SANITIZE)
  list(APPEND flags -fsanitize=${SHERWOOD_SANITIZE} -fno-sanitize-recover=all
                    -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${SHERWOOD_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

# Sanitized builds are unoptimized, which halves their compile time. This is
# for the targets whose loops would then make the tests too slow.
function(sherwood_optimize_when_sanitized target)
  if(SHERWOOD_SANITIZE)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  endif()
endfunction()
