// The C interface of libtle.so, which tle_codegen/native binds with ctypes. Every function is thread-safe.
#ifndef TLE_TOOLS_API_H
#define TLE_TOOLS_API_H

#include <atomic>
#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// Receives one named output of a call. A call that fails gives "error": JSON with a `message` and its `frames`, the
/// source positions from the innermost outwards, each as [file, line, column].
typedef void (*TleSink)(const char *name, const char *data, size_t size);

/// Parses MLIR, runs a pass pipeline on it, and gives "mlir".
void tle_run_passes(const char *text, const char *pipeline, bool generic, bool locations, TleSink sink);

/// Gives "host": this machine's triple, processor and features.
void tle_describe_host(TleSink sink);

/// Runs --tle-to-linalg and compiles the module's one function. Gives "linalg", "llvm", "object", and "manifest": JSON
/// with the `scratch` bytes that a program needs and the `sites` where it can fail, each with a `kind`, `message` and
/// `frames`. `processor` is empty for this machine's own, or names an older one as LLVM does. Once `cancelled` is
/// set, it ends as soon as it can, and gives nothing.
void tle_compile(const char *text, const char *processor, const std::atomic<bool> *cancelled, TleSink sink);

/// Maps an object from `tle_compile` into the process; null on failure.
void *tle_load(const char *object, size_t size, TleSink sink);
void tle_unload(void *kernel);

/// Takes Python's `PyEval_SaveThread`, `PyEval_RestoreThread` and `PyErr_CheckSignals`, which launches need.
void tle_bind_python(void *(*saveThread)(), void (*restoreThread)(void *), int (*checkSignals)());

/// Runs every program of a grid. `request` holds four int32 (the grid and the number of threads), then each argument
/// in the low bytes of an 8-byte slot. After a launch that returned false, `tle_last_failure` on the same thread says
/// why. Call it with the GIL, which it releases. On the main thread it runs Python's signal handlers now and then, and
/// stops with the exception set if one raises.
bool tle_launch(void *kernel, const char *request, bool isMainThread);

/// Writes a `Failure::Cause`, the site, and the three ids of the program that failed.
void tle_last_failure(int32_t failure[5]);

int tle_opt_main(int argc, char **argv);
}
#pragma GCC visibility pop

#endif // TLE_TOOLS_API_H
