# A comma would split the generator expression below.
string(REPLACE "," "+" sanitizers "${PLIMSOLL_SANITIZE}")

# Each tests/unit/test_*.c is one cmocka program.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} server cmocka)
    target_compile_definitions(${name} PRIVATE TESTS_SANITIZED=$<BOOL:${sanitizers}>)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

# The scheduler's simulation.
add_library(sched_world STATIC sched/checks.c sched/device.c sched/world.c)
target_link_libraries(sched_world PUBLIC core)
target_link_libraries(test_sched sched_world)
add_executable(simulate sched/simulate.c)
target_link_libraries(simulate sched_world)
add_test(NAME simulate COMMAND simulate)

# Each tests/tools/*.c is a small program that the Python tests drive.
file(GLOB tools CONFIGURE_DEPENDS tools/*.c)
foreach(source ${tools})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} core)
endforeach()

# The seal test preloads this into the server.
add_library(call_counter MODULE preload/call_counter.c)

# And the tests of several models preload this.
add_library(free_memory MODULE preload/free_memory.c)

# The server loads this in place of a GPU's module.
add_library(failing_device MODULE modules/failing_device.c)
target_link_libraries(failing_device core)

# And this, for cards of any size.
add_library(pretend_card MODULE modules/pretend_card.c modules/pretend_link.c
            modules/pretend_streamer.c)
target_link_libraries(pretend_card core)

# The soak's tests plant a leak with the first, and play NVIDIA's driver with the second.
add_library(leak MODULE preload/leak.c)
add_library(pretend_nvml MODULE modules/pretend_nvml.c)

# OpenCL's loader puts this in front of the driver. CUDA's copy of the headers may lack layers.
find_path(opencl_layer_headers CL/cl_layer.h)
if(opencl_layer_headers)
    add_library(small_groups MODULE modules/opencl/small_groups.c)
    target_include_directories(small_groups SYSTEM PRIVATE ${opencl_layer_headers})
endif()

add_subdirectory(fuzz)

if(TARGET plimsoll-cuda)
    add_subdirectory(gpu)
endif()
