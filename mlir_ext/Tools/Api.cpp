#include "Tools/Api.h"

#include "Conversion/Passes.h"
#include "Cpu/Compiler.h"
#include "Runtime/Guard.h"
#include "Runtime/Launch.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/JSON.h"

#include <csignal>

using namespace mlir;
using namespace mlir::tle;
namespace json = llvm::json;

namespace {

constexpr StringLiteral kInputName = "<mlir>";

/// Lets lit tests look at the CPU target's code.
struct PrintLlvmPass : PassWrapper<PrintLlvmPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintLlvmPass)
  PrintLlvmPass() = default;
  PrintLlvmPass(const PrintLlvmPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "tle-print-llvm"; }
  StringRef getDescription() const override { return "Print the LLVM IR that the CPU target generates"; }

  void runOnOperation() override {
    FailureOr<cpu::CompiledKernel> kernel = cpu::compile(getOperation(), processor);
    if (failed(kernel))
      return signalPassFailure();
    llvm::outs() << kernel->llvm;
  }

  Option<std::string> processor{*this, "processor", llvm::cl::desc("A processor other than this machine's")};
};

/// The dialects. The first call registers the passes too.
DialectRegistry &registry() {
  static auto *dialects = [] {
    registerTlePasses();
    registerPass([] { return createCanonicalizerPass(); });
    registerPass([] { return createCSEPass(); });
    PassRegistration<PrintLlvmPass>();
    auto *dialects = new DialectRegistry;
    dialects->insert<TleDialect, affine::AffineDialect, arith::ArithDialect, bufferization::BufferizationDialect,
                     cf::ControlFlowDialect, func::FuncDialect, linalg::LinalgDialect, math::MathDialect,
                     memref::MemRefDialect, scf::SCFDialect, tensor::TensorDialect>();
    return dialects;
  }();
  return *dialects;
}

void give(TleSink sink, const char *name, StringRef data) { sink(name, data.data(), data.size()); }

void giveJson(TleSink sink, const char *name, const json::Value &value) {
  std::string text;
  llvm::raw_string_ostream(text) << value;
  give(sink, name, text);
}

/// The positions in `location`, from the innermost call outwards. Those in the parsed text itself are left out.
json::Array framesOf(Location location) {
  json::Array frames;
  location->walk([&](Location part) {
    if (auto position = dyn_cast<FileLineColLoc>(part); position && position.getFilename() != kInputName)
      frames.push_back(json::Array{json::fixUTF8(position.getFilename()), position.getLine(), position.getColumn()});
    return WalkResult::advance();
  });
  return frames;
}

void giveError(TleSink sink, StringRef message, json::Array frames = {}) {
  giveJson(sink, "error", json::Object{{"message", json::fixUTF8(message)}, {"frames", std::move(frames)}});
}

/// Runs `work` so that neither a crash nor a fatal error of LLVM's ends the process.
void runSafely(TleSink sink, function_ref<void()> work) {
  static thread_local std::string fatalError;
  static std::once_flag installed;
  std::call_once(installed, [] {
    llvm::install_fatal_error_handler([](void *, const char *reason, bool) {
      fatalError = reason;
      abandonGuardedWork();
    });
  });
  fatalError = "it crashed";
  catchFaults({SIGSEGV, SIGBUS, SIGFPE, SIGILL});
  if (!runGuarded(work))
    giveError(sink, "internal error in the native compiler: " + fatalError);
}

/// Parses `text`, runs `pipeline` on it and hands the module to `finish`. The first error goes to `sink`.
void process(StringRef text, StringRef pipeline, TleSink sink, function_ref<void(ModuleOp)> finish) {
  runSafely(sink, [&] {
    MLIRContext context(registry(), MLIRContext::Threading::DISABLED);
    context.allowUnregisteredDialects();
    context.printOpOnDiagnostic(false);
    bool reported = false;
    std::string preface = "TLE generated invalid MLIR for this kernel, which is a fault of TLE: ";
    ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() == DiagnosticSeverity::Error && !std::exchange(reported, true))
        giveError(sink, preface + diagnostic.str(), framesOf(diagnostic.getLocation()));
    });

    PassManager passes(&context, ModuleOp::getOperationName(), PassManager::Nesting::Implicit);
    std::string complaint;
    if (llvm::raw_string_ostream stream(complaint); failed(parsePassPipeline(pipeline, passes, stream)))
      return giveError(sink, complaint);
    OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context, kInputName);
    preface.clear();
    if (module && succeeded(passes.run(*module)))
      finish(*module);
    else if (!reported)
      giveError(sink, "a pass failed");
  });
}

std::string print(ModuleOp module, OpPrintingFlags flags = {}) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, flags.assumeVerified());
  return text;
}

thread_local Failure lastFailure;

struct {
  void *(*saveThread)();
  void (*restoreThread)(void *);
  int (*checkSignals)();
} python;

} // namespace

/// Drops the library's static destructors, as a cancelled compile may still be running when the process exits.
extern "C" int __wrap___cxa_atexit(void (*)(void *), void *, void *) { return 0; }

void tle_run_passes(const char *text, const char *pipeline, bool generic, bool locations, TleSink sink) {
  process(text, pipeline, sink, [&](ModuleOp module) {
    give(sink, "mlir", print(module, OpPrintingFlags().printGenericOpForm(generic).enableDebugInfo(locations)));
  });
}

void tle_describe_host(TleSink sink) { give(sink, "host", cpu::describeHost()); }

void tle_compile(const char *text, const char *processor, const std::atomic<bool> *cancelled, TleSink sink) {
  process(text, "tle-to-linalg", sink, [&](ModuleOp module) {
    FailureOr<cpu::CompiledKernel> kernel = cpu::compile(module, processor, *cancelled);
    if (failed(kernel))
      return;
    json::Array sites;
    for (const cpu::FailureSite &site : kernel->sites)
      sites.push_back(json::Object{
          {"kind", site.kind}, {"message", json::fixUTF8(site.message)}, {"frames", framesOf(site.location)}});
    give(sink, "linalg", print(module));
    give(sink, "llvm", kernel->llvm);
    give(sink, "object", kernel->object);
    giveJson(sink, "manifest", json::Object{{"scratch", kernel->scratchBytes}, {"sites", std::move(sites)}});
  });
}

void *tle_load(const char *object, size_t size, TleSink sink) {
  Kernel *kernel = nullptr;
  runSafely(sink, [&] {
    try {
      kernel = new Kernel({object, size});
    } catch (const std::runtime_error &error) {
      giveError(sink, std::string("cannot load the kernel's code: ") + error.what());
    }
  });
  return kernel;
}

void tle_unload(void *kernel) { delete static_cast<Kernel *>(kernel); }

void tle_bind_python(void *(*saveThread)(), void (*restoreThread)(void *), int (*checkSignals)()) {
  python = {saveThread, restoreThread, checkSignals};
}

bool tle_launch(void *kernel, const char *request, bool isMainThread) {
  void *thread = python.saveThread();
  auto handlerRaises = [&] {
    python.restoreThread(thread);
    bool raised = python.checkSignals() != 0;
    python.saveThread();
    return raised;
  };
  std::optional<Failure> failure = launch(*static_cast<Kernel *>(kernel), *reinterpret_cast<const Request *>(request),
                                          isMainThread ? function_ref<bool()>(handlerRaises) : nullptr);
  python.restoreThread(thread);
  if (failure)
    lastFailure = *failure;
  return !failure;
}

void tle_last_failure(int32_t failure[5]) { std::memcpy(failure, &lastFailure, sizeof(lastFailure)); }

int tle_opt_main(int argc, char **argv) {
  llvm::outs().SetUnbuffered(); // No destructor flushes it, and --help exits by itself.
  return asMainReturnCode(MlirOptMain(argc, argv, "The TLE optimizer driver\n", registry()));
}
