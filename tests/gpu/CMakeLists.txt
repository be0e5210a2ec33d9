# The test lies beside the module, where the engine looks for it.
add_executable(test_cuda_backend test_backend.c rig.c)
set_target_properties(test_cuda_backend PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(test_cuda_backend core cmocka)
add_dependencies(test_cuda_backend plimsoll-cuda)
add_test(NAME test_cuda_backend COMMAND test_cuda_backend)
set_tests_properties(test_cuda_backend PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)

add_library(plimsoll-guest MODULE guest.c)
set_target_properties(plimsoll-guest PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(plimsoll-guest core)
