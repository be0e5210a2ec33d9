# The CUDA back end: a module beside the library, built where there is an nvcc. It links only CUDA's
# static runtime, and loads the driver and cuBLASLt when it needs them.
option(PLIMSOLL_CUDA "Build the CUDA module if nvcc is found" ON)
set(PLIMSOLL_CUDA_ARCHITECTURES "80-real;90" CACHE STRING
    "Compute capabilities to build for, as for CMAKE_CUDA_ARCHITECTURES; the last keeps its PTX")

if(NOT PLIMSOLL_CUDA)
    return()
endif()
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER AND PLIMSOLL_PORTABLE)
    message(FATAL_ERROR "There is no nvcc, and packages carry the CUDA module. Run "
                        "'scripts/setup.sh cuda' to install it, or leave the module out with "
                        "CMAKE_FLAGS=-DPLIMSOLL_CUDA=OFF.")
elseif(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "No nvcc, so no CUDA module")
    return()
endif()
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
if(PLIMSOLL_PORTABLE AND NOT nvcc_banner MATCHES "release 13\\.")
    message(FATAL_ERROR "Packages ask for the cuBLASLt of CUDA 13, but ${CMAKE_CUDA_COMPILER} is "
                        "from another release.")
elseif(NOT nvcc_banner MATCHES "release ([0-9]+\\.[0-9]+)" OR CMAKE_MATCH_1 VERSION_LESS 12.4)
    message(WARNING "The CUDA module needs CUDA 12.4 or newer, so it is left out")
    return()
endif()

set(CMAKE_CUDA_ARCHITECTURES ${PLIMSOLL_CUDA_ARCHITECTURES})
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

file(GLOB cuda_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/kernels/*.cu)
add_backend_module(cuda ${cuda_kernels})
target_link_libraries(plimsoll-cuda PRIVATE CUDA::toolkit)
# The capabilities that get machine code, after a 0 that keeps the list from being empty.
set(built_capabilities 0)
foreach(architecture IN LISTS PLIMSOLL_CUDA_ARCHITECTURES)
    if(architecture MATCHES "^([0-9]+)[a-z]?(-real)?$")
        string(APPEND built_capabilities ",${CMAKE_MATCH_1}")
    endif()
endforeach()
target_compile_definitions(plimsoll-cuda PRIVATE
                           $<$<COMPILE_LANGUAGE:C>:BUILT_CAPABILITIES=${built_capabilities}>)
if(PLIMSOLL_WERROR)
    target_compile_options(plimsoll-cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
# CUDA's runtime leaves callbacks with the driver, so the module must never be unloaded.
target_link_options(plimsoll-cuda PRIVATE LINKER:-z,nodelete)
# Where the module looks for cuBLASLt and NCCL, besides its own folder and the system's: in the
# toolkit that built it, or on other machines where NVIDIA's wheels lie beside ours.
if(PLIMSOLL_PORTABLE)
    set_property(TARGET plimsoll-cuda PROPERTY INSTALL_RPATH $ORIGIN/../../nvidia/cu13/lib
                 $ORIGIN/../../nvidia/nccl/lib)
else()
    set_property(TARGET plimsoll-cuda PROPERTY INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()
