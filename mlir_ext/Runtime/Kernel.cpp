#include "Runtime/Kernel.h"

#include "Runtime/Symbols.h"
#include "llvm/ExecutionEngine/JITSymbol.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/Support/Memory.h"

#include <stdexcept>

namespace mlir::tle {
namespace {

using llvm::sys::Memory;

/// Puts all sections in one mapping, so that they reach each other with 32-bit offsets. None is written at run time.
struct Linker : llvm::RuntimeDyld::MemoryManager, llvm::LegacyJITSymbolResolver {
  bool needsToReserveAllocationSpace() override { return true; }

  void reserveAllocationSpace(uintptr_t code, llvm::Align codeAlignment, uintptr_t constants,
                              llvm::Align constantAlignment, uintptr_t data, llvm::Align dataAlignment) override {
    size_t padding = codeAlignment.value() + constantAlignment.value() + dataAlignment.value();
    std::error_code error;
    image = Memory::allocateMappedMemory(2 * (code + constants + data + padding), nullptr,
                                         Memory::MF_READ | Memory::MF_WRITE, error);
    next = static_cast<uint8_t *>(image.base());
  }

  uint8_t *allocate(uintptr_t bytes, unsigned alignment) {
    auto *start = reinterpret_cast<uint8_t *>(llvm::alignAddr(next, llvm::MaybeAlign(alignment).valueOrOne()));
    next = start + bytes;
    return start;
  }

  uint8_t *allocateCodeSection(uintptr_t bytes, unsigned alignment, unsigned, llvm::StringRef) override {
    return allocate(bytes, alignment);
  }

  uint8_t *allocateDataSection(uintptr_t bytes, unsigned alignment, unsigned, llvm::StringRef, bool) override {
    return allocate(bytes, alignment);
  }

  /// Returns whether it failed.
  bool finalizeMemory(std::string *) override {
    return static_cast<bool>(Memory::protectMappedMemory(image, Memory::MF_READ | Memory::MF_EXEC));
  }

  void registerEHFrames(uint8_t *, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}

  llvm::JITSymbol findSymbolInLogicalDylib(const std::string &) override { return nullptr; }

  llvm::JITSymbol findSymbol(const std::string &name) override {
    return {llvm::pointerToJITTargetAddress(tle::findSymbol(name.c_str())), llvm::JITSymbolFlags::Exported};
  }

  llvm::sys::MemoryBlock image;
  uint8_t *next = nullptr;
};

} // namespace

Kernel::Kernel(std::string_view object) {
  std::unique_ptr<llvm::MemoryBuffer> aligned = llvm::MemoryBuffer::getMemBufferCopy(object);
  auto file = llvm::object::ObjectFile::createObjectFile(*aligned);
  if (!file)
    throw std::runtime_error(llvm::toString(file.takeError()));

  Linker linker;
  llvm::RuntimeDyld loader(linker, linker);
  if (loader.loadObject(**file))
    loader.resolveRelocations();
  program = llvm::jitTargetAddressToFunction<Program>(loader.getSymbol(kProgramSymbol).getAddress());
  auto *stated = llvm::jitTargetAddressToPointer<const Needs *>(loader.getSymbol(kNeedsSymbol).getAddress());
  if (loader.hasError() || !program || !stated || linker.finalizeMemory(nullptr)) {
    Memory::releaseMappedMemory(linker.image);
    throw std::runtime_error(loader.hasError() ? loader.getErrorString().str() : "cannot map the code as executable");
  }
  needs = *stated;
  image = linker.image.base();
  imageBytes = linker.image.allocatedSize();
}

Kernel::~Kernel() {
  llvm::sys::MemoryBlock block(image, imageBytes);
  Memory::releaseMappedMemory(block);
}

} // namespace mlir::tle
