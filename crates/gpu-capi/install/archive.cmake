# The CMakeLists.txt of a gpu-runtime archive, for a project that uses FetchContent or add_subdirectory.
cmake_minimum_required(VERSION 3.16...3.25)
project(gpu-runtime LANGUAGES NONE)

include("${PROJECT_SOURCE_DIR}/share/gpu-runtime/subproject.cmake")
gpu_runtime_provide("${PROJECT_SOURCE_DIR}")
