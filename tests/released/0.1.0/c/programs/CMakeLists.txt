cmake_minimum_required(VERSION 3.16)
project(programs C CXX)

find_package(gpu-runtime 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_compile_options(-Wall -Wextra -Werror)

add_executable(api_static api.c)
target_link_libraries(api_static gpu-runtime::static)
add_executable(threads threads.cpp)
target_link_libraries(threads gpu-runtime::shared Threads::Threads)
