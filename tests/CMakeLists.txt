# Each tests/unit/test_*.c is one cmocka program.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} core cmocka)
    add_test(NAME ${name} COMMAND ${name})
endforeach()
