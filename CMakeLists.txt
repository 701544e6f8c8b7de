cmake_minimum_required(VERSION 3.18)
file(STRINGS include/tilewright.h version REGEX "^#define TW_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(tilewright VERSION ${version} LANGUAGES C
        DESCRIPTION "Matrix products and convolutions with fused epilogues, on GPUs and CPUs")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(TILEWRIGHT_PYTHON "Build the Python package, if Python's headers are found" ${top_level})
option(TILEWRIGHT_TESTS "Build the C tests, examples and benchmarks" ${top_level})
option(TILEWRIGHT_FUZZ "Build the fuzzers, which needs clang and a sanitizer" OFF)
option(TILEWRIGHT_INSTALL "Add the rules for cmake --install" ${top_level})

# Unoptimized microkernels are many times slower, so that is never the default.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
  if(NOT top_level)
    add_compile_options(-O3 -DNDEBUG)
  endif()
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
find_package(Threads REQUIRED)
include(GNUInstallDirs)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
add_library(tilewright_objects OBJECT ${sources})
target_include_directories(tilewright_objects PUBLIC include src kernels)
target_compile_definitions(tilewright_objects PUBLIC _GNU_SOURCE)

# Every call must work on a stack of 64 KiB. Only code that runs on the library's own (src/core/stack.h) may
# have large frames: the CPU's tasks, the GPU's planner and tw_kernel().
set(small_frames -Wframe-larger-than=18000)
set(on_callers_stack ${sources})
list(FILTER on_callers_stack EXCLUDE REGEX "/src/(cpu/(isa/.*|decode|finish)|(gpu/(planner|routines)|user)/.*)[.]c$")
set_property(SOURCE ${on_callers_stack} APPEND PROPERTY COMPILE_OPTIONS ${small_frames})

# -O3 is for the CPU's loops. Elsewhere it mostly adds size.
set(plain ${sources})
list(FILTER plain EXCLUDE REGEX "/src/cpu/")
set_property(SOURCE ${plain} src/cpu/recode.c src/cpu/decode.c APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

# The translator takes a small part of the time of the driver's compiler that follows it. With AVX2 or NEON,
# the portable set serves only wide integers.
list(FILTER plain INCLUDE REGEX "/src/translate/")
set_property(SOURCE ${plain} src/cpu/isa/set_portable.c APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# Parts with build rules of their own: instruction sets, and the embedding of kernels/.
file(GLOB parts CONFIGURE_DEPENDS src/*/build.cmake)
foreach(part ${parts})
  include(${part})
endforeach()

add_library(tilewright SHARED $<TARGET_OBJECTS:tilewright_objects>)
add_library(tilewright_static STATIC $<TARGET_OBJECTS:tilewright_objects>)
set_target_properties(tilewright PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set_target_properties(tilewright_static PROPERTIES OUTPUT_NAME tilewright)
foreach(library tilewright tilewright_static)
  add_library(tilewright::${library} ALIAS ${library})
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
endforeach()

# The CPU's threads outlive dlclose(), so the code that they run must stay.
target_link_options(tilewright PRIVATE LINKER:-z,nodelete)

if(EXISTS ${PROJECT_SOURCE_DIR}/blas/CMakeLists.txt)
  add_subdirectory(blas)
endif()
add_subdirectory(cli)
if(TILEWRIGHT_PYTHON)
  add_subdirectory(python)
endif()
if(TILEWRIGHT_INSTALL)
  include(cmake/install.cmake)
endif()

if(TILEWRIGHT_TESTS)
  file(GLOB programs CONFIGURE_DEPENDS examples/*.c bench/*.c)
  foreach(program ${programs})
    get_filename_component(name ${program} NAME_WE)
    add_executable(${name} ${program})
    target_link_libraries(${name} PRIVATE tilewright m)
  endforeach()
  file(GLOB llama_sources CONFIGURE_DEPENDS examples/llama/*.c)
  add_executable(llama ${llama_sources})
  target_link_libraries(llama PRIVATE tilewright m)
  # Tests link statically and see src/, so that they can reach internal functions.
  add_library(tilewright_internals INTERFACE)
  target_link_libraries(tilewright_internals INTERFACE tilewright_static tilewright_objects)
  add_library(estimates MODULE bench/fit/estimates.c)
  target_link_libraries(estimates PRIVATE tilewright_internals)
  enable_testing()
  add_subdirectory(tests/c)
  add_subdirectory(tests/fuzz)
endif()
