# Runs before the rest of a build that pip drives, where there has been no 'make setup'. It provides
# llhttp and yyjson where the system lacks them, and needs no root.
find_path(system_llhttp llhttp.h NO_CACHE)
find_path(system_yyjson yyjson.h NO_CACHE)
if(PLIMSOLL_LIBRARIES OR (system_llhttp AND system_yyjson))
    return()
endif()

set(PLIMSOLL_LIBRARIES "${PROJECT_SOURCE_DIR}/build/libraries")
if(EXISTS "${PLIMSOLL_LIBRARIES}")
    return()
endif()

set(PLIMSOLL_LIBRARIES "${PROJECT_BINARY_DIR}/libraries")
cmake_host_system_information(RESULT codename QUERY DISTRIB_VERSION_CODENAME)
if(codename STREQUAL "bookworm")
    set(provider fetch-libraries.sh)
else()
    set(provider build-libraries.sh)
endif()
execute_process(COMMAND sh "${PROJECT_SOURCE_DIR}/scripts/${provider}" "${PLIMSOLL_LIBRARIES}"
                COMMAND_ERROR_IS_FATAL ANY)
