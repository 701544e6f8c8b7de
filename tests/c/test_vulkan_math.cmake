# The header defines functions under C's own names, and counts on each operation being rounded apart.
target_compile_options(test_vulkan_math PRIVATE -fno-builtin -ffp-contract=off)
