# The test opens the mock, which has the loader's name, so the library's dlopen() finds it. The mock opens the real
# one by its path. Were it linked, its functions would replace the layers' of the same names.
find_library(VULKAN_LOADER libvulkan.so.1)
add_library(mock_vulkan SHARED drivers/mock_vulkan.c)
target_include_directories(mock_vulkan PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(mock_vulkan PRIVATE "REAL_LOADER=\"${VULKAN_LOADER}\"")
target_link_libraries(mock_vulkan PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(mock_vulkan PROPERTIES OUTPUT_NAME vulkan SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock_vulkan)
add_dependencies(test_vulkan mock_vulkan)
target_compile_definitions(test_vulkan PRIVATE "MOCK_LOADER=\"$<TARGET_FILE:mock_vulkan>\"")
foreach(function malloc calloc realloc)
  target_link_options(test_vulkan PRIVATE -Wl,--wrap=${function})
endforeach()
if(NOT VULKAN_LOADER)
  message(STATUS "libvulkan.so.1 was not found: test_vulkan is left out")
  set_tests_properties(test_vulkan PROPERTIES DISABLED TRUE)
endif()
