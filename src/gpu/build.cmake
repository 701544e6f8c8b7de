# Embeds the files that kernels are made of in the library, each under the name by which it is included.
# A digest of the translator's sources goes with them, since cached SPIR-V depends on those too.
# The build runs this same file as a script to write them as C.
get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
set(patterns "${root}/kernels/*.[ch]" "${root}/src/shared/*.h")
set(translator_pattern "${root}/src/translate/*.[ch]")

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE paths RELATIVE "${root}" ${patterns})
  set(code "#include \"gpu/source.h\"\n\nconst tw_kernel_file tw_kernel_files[] = {\n")
  foreach(path ${paths})
    file(READ "${root}/${path}" text)
    # Comments, the padding of macros and indents would be a third of the text. Each line keeps its number.
    while(text MATCHES "/[*].*[*]/")
      string(REGEX REPLACE " */[*]([^*\n]|[*]+[^*/\n])*[*]+/" " " text "${text}")
      string(REGEX REPLACE "/[*]([^\n]*[^\n\\])?(\\\\?\n)" "\\2/* " text "${text}")
    endwhile()
    string(REGEX REPLACE " +\\\\\n" " \\\\\n" text "${text}")
    string(REPLACE "    " "\t" text "${text}")
    string(HEX "${text}" bytes)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    string(REGEX REPLACE "^[a-z]+/(.*)" "\\1" name "${path}")
    string(APPEND code "    {\"${name}\", \"${bytes}\"},\n")
  endforeach()
  list(LENGTH paths count)
  string(APPEND code "};\nconst int tw_kernel_file_count = ${count};\n")
  file(GLOB_RECURSE paths "${translator_pattern}")
  foreach(path ${paths})
    file(READ "${path}" text)
    string(MD5 digest "${digest}${text}")
  endforeach()
  file(WRITE "${OUTPUT}" "${code}const char tw_translator_digest[] = \"${digest}\";\n")
  return()
endif()

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS ${patterns} "${translator_pattern}")
# The list changes only when a file comes or goes, which no file's own date would show.
file(CONFIGURE OUTPUT kernel_files.txt CONTENT "${kernel_files}" @ONLY)
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/kernel_files.c")
add_custom_command(
  OUTPUT "${embedded}"
  COMMAND "${CMAKE_COMMAND}" "-DOUTPUT=${embedded}" -P "${CMAKE_CURRENT_LIST_FILE}"
  DEPENDS ${kernel_files} "${CMAKE_CURRENT_BINARY_DIR}/kernel_files.txt" "${CMAKE_CURRENT_LIST_FILE}"
  COMMENT "Embedding kernels/"
  VERBATIM)
target_sources(tilewright_objects PRIVATE "${embedded}")
