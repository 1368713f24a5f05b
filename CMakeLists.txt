cmake_minimum_required(VERSION 3.24)
project(tle NONE)

if(DEFINED ENV{TLE_NATIVE} AND NOT "$ENV{TLE_NATIVE}")
  message(STATUS "TLE_NATIVE is off: skipping the native library, which only the CPU and Ascend targets need")
  return()
endif()

enable_language(CXX)
add_subdirectory(mlir_ext)
