# find_package(tilewright) gives tilewright::tilewright (shared) and tilewright::tilewright_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tilewright-targets.cmake)
