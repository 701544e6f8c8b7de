# What differs between systems in the build. It sets options for every target, so it comes before them.
#   other_systems    a pattern for the sources that this system leaves out
#   program_objects  what each of our programs links, besides the library
#   library_sources, library_options  the same for the shared library
#   on_linux         for what is built only there: Python's package, the BLAS shim and the fuzzers
#   arm_*            the options for each of Arm's extensions
set(arm_dotprod -march=armv8.2-a+dotprod)
set(arm_i8mm -march=armv8.2-a+dotprod+i8mm)
set(arm_bf16 -march=armv8.2-a+bf16)
if(WIN32)
  set(other_systems "/src/system/(posix|linux|macos)/")
  set(windows ${CMAKE_CURRENT_LIST_DIR}/windows)
  include_directories(SYSTEM ${windows}/include)
  add_compile_options("SHELL:-include missing.h")
  add_compile_definitions(_WIN32_WINNT=0x0A00 _FILE_OFFSET_BITS=64)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # GCC spills AVX registers with aligned moves, to a stack that it aligns only to 16 bytes (its bug 54412).
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wa,-muse-unaligned-vector-move>)
    # Its check of formats would go by those of an old runtime.
    add_compile_definitions(__printf__=__gnu_printf__)
  endif()
  # So that nothing of MinGW-w64's has to be shipped.
  add_link_options(-static)
  # Windows looks for a DLL beside the program.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CMAKE_SHARED_LIBRARY_PREFIX "")

  enable_language(RC)
  add_library(tilewright_program OBJECT ${windows}/missing.c ${windows}/program.rc)
  set(program_objects $<TARGET_OBJECTS:tilewright_program>)

  # The DLL exports what the header marks. With dllexport, a program that links the static library would too.
  set(header ${PROJECT_SOURCE_DIR}/include/tilewright.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} exports)
  string(REGEX MATCHALL "\nTW_API [^(]+" exports "${exports}")
  list(TRANSFORM exports REPLACE "^.*[ *]" "")
  list(JOIN exports "\n" exports)
  set(library_sources ${PROJECT_BINARY_DIR}/tilewright.def)
  file(CONFIGURE OUTPUT ${library_sources} CONTENT "LIBRARY tilewright.dll\nEXPORTS\n${exports}\n")
elseif(APPLE)
  set(other_systems "/src/system/(windows|linux)/")
  # Every Mac has the first. Apple's clang and zig's spell -march differently, and both take these.
  set(arm_dotprod "")
  set(arm_i8mm -Xclang -target-feature -Xclang +i8mm)
  set(arm_bf16 -Xclang -target-feature -Xclang +bf16)
else()
  set(other_systems "/src/system/(windows|macos)/")
  set(on_linux ON)
  # The CPU's threads outlive dlclose(), so the code that they run must stay. macOS sees to that itself.
  set(library_options LINKER:-z,nodelete)
endif()
