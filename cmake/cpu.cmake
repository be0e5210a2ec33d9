# The CPU back end's sources. Each architecture has a folder with its kernel sets. A file gets an
# instruction set's flags only if it is named for that set, so one binary runs on any processor.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    sources_of(cpu_sources backend/cpu backend/cpu/x86)
    set(avx2_sources ${cpu_sources})
    list(FILTER avx2_sources INCLUDE REGEX "/avx2_[^/]*$")
    set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
else()
    sources_of(cpu_sources backend/cpu backend/cpu/generic)
endif()
