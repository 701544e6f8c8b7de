foreach(function calloc realloc)
  target_link_options(test_translate PRIVATE -Wl,--wrap=${function})
endforeach()
target_compile_definitions(test_translate PRIVATE "OUR_HEADER=\"${PROJECT_SOURCE_DIR}/src/translate/spirv.h\"")
