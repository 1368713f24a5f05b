cmake_minimum_required(VERSION 3.24)
project(tle CXX)

# pip builds this before it installs anything, so it is the last moment to keep stock Triton from overwriting the fork.
# Isolated mode looks past pip's build environment, at the one that is being installed into.
if(SKBUILD)
  execute_process(COMMAND ${Python_EXECUTABLE} -I -c "from importlib.metadata import version; version('triton-ascend')"
                  RESULT_VARIABLE fork_lookup OUTPUT_QUIET ERROR_QUIET)
  if(fork_lookup EQUAL 0)
    message(FATAL_ERROR "Installing TLE would overwrite the triton-ascend in this environment with stock Triton. "
                        "Give TLE a virtual environment of its own.")
  endif()
endif()

add_subdirectory(mlir_ext)
