# The core alone, as a static library: for firmware that needs only the eventifier, and for the sanitisers.
# A program that runs a model links its bundle instead; see examples/.
cmake_minimum_required(VERSION 3.16)
project(edgekit_core C)

set(EDGEKIT_SANITIZE "" CACHE STRING "Sanitisers for the core and what links it, such as address,undefined")
set(EDGEKIT_CPU_FLAGS "" CACHE STRING "Flags for the vector code, such as -march=x86-64-v3")

find_package(Threads REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS src/*.c)
add_library(edgekit_core STATIC ${sources})
add_library(edgekit::core ALIAS edgekit_core)
target_compile_features(edgekit_core PUBLIC c_std_11)
target_include_directories(edgekit_core PUBLIC include)
target_link_libraries(edgekit_core PUBLIC Threads::Threads m)
# Fused multiply-adds would round differently from board to board, and move points between cells.
target_compile_options(edgekit_core PRIVATE -ffp-contract=off -fno-math-errno)

# These run before the processor has been checked.
list(FILTER sources EXCLUDE REGEX "/(cpu|pipeline|status)\\.c$")
set_source_files_properties(${sources} PROPERTIES COMPILE_FLAGS "${EDGEKIT_CPU_FLAGS}")

if(EDGEKIT_SANITIZE)
  target_compile_options(edgekit_core PUBLIC -g -fsanitize=${EDGEKIT_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(edgekit_core PUBLIC -fsanitize=${EDGEKIT_SANITIZE})
endif()
