// mlir-opt with the TLE dialect and passes. The driver itself is in the library, so that MLIR is linked only once.
#include "Tools/Api.h"

int main(int argc, char **argv) { return tle_opt_main(argc, argv); }
