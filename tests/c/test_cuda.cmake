# The test links the mock under the driver's name, so the library's dlopen() finds it even where there is a GPU.
set(mock_folder ${CMAKE_CURRENT_BINARY_DIR}/mock_cuda)
add_library(mock_cuda SHARED drivers/mock_cuda.c)
target_include_directories(mock_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${mock_folder})
file(MAKE_DIRECTORY ${mock_folder})
file(CREATE_LINK libcuda.so.1 ${mock_folder}/libnvrtc.so.13 SYMBOLIC)
target_link_libraries(test_cuda PRIVATE mock_cuda)
target_compile_definitions(test_cuda PRIVATE "MOCK_FOLDER=\"${mock_folder}\"")
