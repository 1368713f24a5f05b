cmake_minimum_required(VERSION 3.24)
project(tle CXX)

add_subdirectory(mlir_ext)
