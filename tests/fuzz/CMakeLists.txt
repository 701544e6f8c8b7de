# A libFuzzer program, fuzz_<name>, for each <name>.c. Its seeds, and whatever it has found, are in <name>/.
file(GLOB fuzzers CONFIGURE_DEPENDS *.c)
foreach(fuzzer ${fuzzers})
  get_filename_component(name ${fuzzer} NAME_WE)
  if(TILEWRIGHT_FUZZ)
    add_executable(fuzz_${name} ${fuzzer})
    target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${fuzzer}) # so that every build keeps it compiling
  endif()
  target_link_libraries(fuzz_${name} PRIVATE tilewright_internals)
endforeach()

if(TILEWRIGHT_FUZZ)
  target_sources(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/cli/npy.c ${PROJECT_SOURCE_DIR}/cli/array.c)
  # With UBSan's checks in them, the unrolled vector loops take minutes a file to compile. ASan still sees them.
  set(unrolled ${sources})
  list(FILTER unrolled INCLUDE REGEX "/src/cpu/isa/set_[a-z0-9]+\\.c$")
  set_property(SOURCE ${unrolled} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=undefined)
  # Tracing the CPU's inner loops would only slow them.
  list(FILTER sources EXCLUDE REGEX /src/cpu/)
  set_property(SOURCE ${sources} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()
