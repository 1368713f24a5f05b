# Defines MLIR_PREFIX, MLIR_TBLGEN and the target `static_mlir`.
#
# find_package(MLIR) is of no use here: its targets link the shared libLLVM, and the wheel must stand alone.

function(holds_mlir_19 result prefix)
  set(config ${prefix}/include/llvm/Config/llvm-config.h)
  if(EXISTS ${config} AND EXISTS ${prefix}/lib/libMLIRIR.a AND EXISTS ${prefix}/bin/mlir-tblgen)
    file(STRINGS ${config} version REGEX "define LLVM_VERSION_MAJOR 19$")
  endif()
  if(version)
    set(${result} TRUE PARENT_SCOPE)
  else()
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(find_mlir result)
  if(DEFINED ENV{TLE_MLIR_PREFIX})
    holds_mlir_19(usable "$ENV{TLE_MLIR_PREFIX}")
    if(NOT usable)
      message(FATAL_ERROR "TLE_MLIR_PREFIX=$ENV{TLE_MLIR_PREFIX} lacks MLIR 19's headers, archives or mlir-tblgen")
    endif()
    set(${result} "$ENV{TLE_MLIR_PREFIX}" PARENT_SCOPE)
    return()
  endif()
  foreach(prefix /usr/lib/llvm-19 /usr/local /usr)
    holds_mlir_19(usable ${prefix})
    if(usable)
      set(${result} ${prefix} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch_mlir.py
                  OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Could not fetch MLIR 19. Set TLE_MLIR_PREFIX to an installation of it, "
                        "or TLE_NATIVE=0 to install for GPUs only.")
  endif()
  set(${result} ${prefix} PARENT_SCOPE)
endfunction()

find_mlir(MLIR_PREFIX)
message(STATUS "Using MLIR from ${MLIR_PREFIX}")
set(MLIR_TBLGEN ${MLIR_PREFIX}/bin/mlir-tblgen -I ${MLIR_PREFIX}/include)

file(GLOB archives ${MLIR_PREFIX}/lib/libMLIR*.a ${MLIR_PREFIX}/lib/libLLVM*.a ${MLIR_PREFIX}/lib/libPolly*.a)
list(FILTER archives EXCLUDE REGEX "/lib[^/]*(Test|CAPI|TableGen|Tblgen)[^/]*$")
find_library(zlib NAMES libz.a libz.so.1 HINTS ${MLIR_PREFIX}/lib REQUIRED NO_CACHE)
find_library(zstd NAMES libzstd.a libzstd.so.1 HINTS ${MLIR_PREFIX}/lib REQUIRED NO_CACHE)

add_library(static_mlir INTERFACE)
target_include_directories(static_mlir SYSTEM INTERFACE ${MLIR_PREFIX}/include)
target_link_libraries(static_mlir INTERFACE -Wl,--start-group ${archives} -Wl,--end-group ${zlib} ${zstd} pthread dl m)
