#include "Cpu/Compiler.h"

#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar.h"
#include "llvm/Transforms/Utils.h"

namespace mlir::tle::cpu {
namespace {

std::string hostFeatures() {
  std::vector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  llvm::sort(features);
  return llvm::join(features, ",");
}

std::unique_ptr<llvm::TargetMachine> createMachine(StringRef processor) {
  static const llvm::Target *target = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    std::string error;
    return llvm::TargetRegistry::lookupTarget(llvm::sys::getProcessTriple(), error);
  }();
  bool isHost = processor.empty();
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(llvm::sys::getProcessTriple(), isHost ? llvm::sys::getHostCPUName() : processor,
                                  isHost ? hostFeatures() : "", {}, llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

Processor describe(const llvm::TargetMachine &machine) {
  if (!machine.getTargetTriple().isX86())
    return {/*lanes=*/4, /*vectorRegisters=*/32, /*convertsHalf=*/machine.getTargetTriple().isAArch64()};
  auto has = [&](StringRef feature) { return machine.getMCSubtargetInfo()->checkFeatures(feature); };
  unsigned lanes = has("+avx512f") ? 16 : has("+avx") ? 8 : 4;
  return {lanes, lanes == 16 ? 32u : 16u, has("+f16c"), machine.getTargetCPU().starts_with("znver")};
}

llvm::Function *declareProgram(llvm::Module &module) {
  llvm::IRBuilder<> types(module.getContext());
  llvm::Type *pointer = types.getPtrTy(), *i32 = types.getInt32Ty();
  auto *signature = llvm::FunctionType::get(i32, {pointer, pointer, pointer, i32, i32, i32}, /*isVarArg=*/false);
  auto *program = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, kProgramSymbol, module);
  program->setDoesNotThrow();
  return program;
}

/// Skips all of LLVM's optional passes once a compile is cancelled.
struct CancellationGate : llvm::OptPassGate {
  explicit CancellationGate(const std::atomic<bool> &cancelled) : cancelled(cancelled) {}
  bool isEnabled() const override { return cancelled; }
  bool shouldRunPass(StringRef, StringRef) override { return false; }

  const std::atomic<bool> &cancelled;
};

/// The emitter has fused, blocked and vectorised already, so a light clean-up is all that is left.
void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.run(module);
}

std::string emitObject(llvm::Module &module, llvm::TargetMachine &machine) {
  SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile);
  passes.run(module);
  return std::string(object);
}

} // namespace

std::string describeHost() {
  return llvm::sys::getProcessTriple() + " " + llvm::sys::getHostCPUName().str() + " " + hostFeatures();
}

FailureOr<CompiledKernel> compile(ModuleOp module, StringRef processor, const std::atomic<bool> &cancelled) {
  SmallVector<func::FuncOp> functions(module.getOps<func::FuncOp>());
  llvm::erase_if(functions, [](func::FuncOp op) { return op.isExternal(); });
  if (functions.size() != 1)
    return module.emitError("expected one function with a body, found ") << functions.size();

  std::unique_ptr<llvm::TargetMachine> machine = createMachine(processor);
  CancellationGate gate(cancelled);
  llvm::LLVMContext context;
  context.setOptPassGate(gate);
  llvm::Module output(functions.front().getName(), context);
  output.setTargetTriple(machine->getTargetTriple().str());
  output.setDataLayout(machine->createDataLayout());

  CompiledKernel kernel;
  try {
    Emitter emitter(functions.front(), declareProgram(output), describe(*machine));
    kernel.scratchBytes = emitter.scratchBytes();
    kernel.sites = emitter.failureSites();
  } catch (const Unsupported &unsupported) {
    return emitError(unsupported.op->getLoc(), "the CPU target cannot compile ") << unsupported.reason;
  }

  std::string problems;
  if (llvm::raw_string_ostream stream(problems); llvm::verifyModule(output, &stream))
    return functions.front().emitError("the CPU target generated invalid code: ") << problems;
  optimize(output, *machine);
  if (cancelled)
    return failure();
  llvm::raw_string_ostream(kernel.llvm) << output;
  kernel.object = emitObject(output, *machine);
  if (cancelled)
    return failure();
  return kernel;
}

} // namespace mlir::tle::cpu
