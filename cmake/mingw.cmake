# A toolchain file: for Windows on x86-64, with Debian's gcc-mingw-w64-x86-64-posix.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

# It links the Universal C runtime in place of msvcrt.dll, and so shares free() and errno with MSVC's programs.
# The specs take that runtime's fma() before MinGW-w64's, and give winpthreads setjmp() under its old name.
set(CMAKE_C_FLAGS_INIT -D_UCRT)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "\"-specs=${CMAKE_CURRENT_LIST_DIR}/ucrt.specs\"")
endforeach()
