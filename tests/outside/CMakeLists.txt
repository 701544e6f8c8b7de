# Someone else's project. It finds an installed tilewright, or builds the one in TILEWRIGHT_SOURCE.
cmake_minimum_required(VERSION 3.18)
project(outside LANGUAGES C CXX)

if(TILEWRIGHT_SOURCE)
  add_subdirectory(${TILEWRIGHT_SOURCE} tilewright EXCLUDE_FROM_ALL)
else()
  find_package(tilewright 0.1 REQUIRED)
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Werror)
add_executable(from_c program.c)
add_executable(from_cxx program.cpp)
target_link_libraries(from_c PRIVATE tilewright::tilewright)
target_link_libraries(from_cxx PRIVATE tilewright::tilewright_static)
