target_compile_definitions(test_simulator PRIVATE "KERNELS=\"${CMAKE_CURRENT_SOURCE_DIR}/simulator\"")
