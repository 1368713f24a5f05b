include(cmake/StaticMlir.cmake)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_compile_options(-Wall -ffunction-sections -DNDEBUG)
include_directories(${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})

# Runs mlir-tblgen on `source` and appends `output` to the list `generated`.
function(tablegen source output)
  cmake_path(GET output PARENT_PATH directory)
  add_custom_command(OUTPUT ${output} DEPENDS ${source}
                     COMMAND ${CMAKE_COMMAND} -E make_directory ${directory}
                     COMMAND ${MLIR_TBLGEN} ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output})
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

foreach(part dialect enum attrdef op)
  tablegen(Dialect/TleOps.td Dialect/${part}.h.inc -gen-${part}-decls)
  tablegen(Dialect/TleOps.td Dialect/${part}.cpp.inc -gen-${part}-defs)
endforeach()
tablegen(Conversion/Passes.td Conversion/Passes.h.inc -gen-pass-decls -name Tle)
add_custom_target(tle-headers DEPENDS ${generated})

# The compiler spends its time inside LLVM, so -O1 costs it nothing and builds much sooner.
file(GLOB compiler_sources CONFIGURE_DEPENDS Analysis/*.cpp Conversion/*.cpp Cpu/*.cpp Dialect/*.cpp Tools/Api.cpp)
add_library(compiler OBJECT ${compiler_sources})
target_compile_options(compiler PRIVATE -O1)
target_precompile_headers(compiler PRIVATE Upstream.h)
target_link_libraries(compiler PUBLIC static_mlir)
add_dependencies(compiler tle-headers)

file(GLOB runtime_sources CONFIGURE_DEPENDS Runtime/*.cpp)
add_library(runtime OBJECT ${runtime_sources})
target_compile_options(runtime PRIVATE -O2)
target_link_libraries(runtime PUBLIC static_mlir)

# Only the C interface is exported: Triton has an LLVM of its own in the same process.
add_library(tle SHARED)
target_link_libraries(tle PRIVATE compiler runtime)
target_link_options(tle PRIVATE -s -static-libstdc++ -static-libgcc LINKER:--wrap=__cxa_atexit
                    LINKER:--gc-sections,-z,defs,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Tools/exports.map)

add_executable(tle-opt Tools/tle-opt.cpp)
target_link_libraries(tle-opt PRIVATE tle)
set_target_properties(tle-opt PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)

set(package_directory tle_codegen/native/bin)
if(SKBUILD_STATE STREQUAL "wheel")
  install(TARGETS tle tle-opt DESTINATION ${package_directory})
else()
  # A checkout runs from its own tree. Renaming leaves processes that have the old files loaded undisturbed.
  set(bin ${PROJECT_SOURCE_DIR}/codegen/${package_directory})
  add_custom_command(
    OUTPUT ${bin}/libtle.so ${bin}/tle-opt DEPENDS tle tle-opt
    COMMAND ${CMAKE_COMMAND} -E make_directory ${bin}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:tle> ${bin}/new
    COMMAND ${CMAKE_COMMAND} -E rename ${bin}/new ${bin}/libtle.so
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:tle-opt> ${bin}/new
    COMMAND ${CMAKE_COMMAND} -E rename ${bin}/new ${bin}/tle-opt)
  add_custom_target(tle-in-tree ALL DEPENDS ${bin}/libtle.so ${bin}/tle-opt)

  # The manual includes these.
  set(generated)
  tablegen(Dialect/TleOps.td ${bin}/dialect.md -gen-dialect-doc)
  tablegen(Conversion/Passes.td ${bin}/passes.md -gen-pass-doc)
  add_custom_target(tle-reference ALL DEPENDS ${generated})
endif()
