# Builds the examples against an installed Plimsoll:
#
#     cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
#     cmake --build build-examples
cmake_minimum_required(VERSION 3.22)
project(plimsoll_examples C)

find_package(plimsoll 0.1 REQUIRED)

foreach(name complete two_models)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} plimsoll::plimsoll)
endforeach()
