#include "Conversion/Passes.h"

namespace mlir::tle {

#define GEN_PASS_DEF_TLETOHIVM
#include "Conversion/Passes.h.inc"

namespace {

StringRef hivmName(Space space) {
  switch (space) {
  case Space::UB:
    return "ub";
  case Space::L1:
    return "cbuf";
  case Space::L0A:
    return "ca";
  case Space::L0B:
    return "cb";
  case Space::L0C:
    return "cc";
  }
  llvm_unreachable("the switch covers every space");
}

void markMultiBuffer(memref::AllocOp alloc) {
  Attribute stages = alloc->removeAttr(kStagesAttribute);
  if (!stages)
    return;
  OperationState mark(alloc.getLoc(), "annotation.mark");
  mark.addOperands(alloc.getResult());
  mark.addAttribute("hivm.multi_buffer", stages);
  OpBuilder(alloc->getNextNode()).create(mark);
}

struct TleToHivmPass : impl::TleToHivmBase<TleToHivmPass> {
  using Base::Base;

  void runOnOperation() override {
    for (const std::string &name : spaces) {
      if (!symbolizeSpace(name)) {
        getOperation().emitError("unknown memory space '") << name << "'";
        return signalPassFailure();
      }
    }
    getContext().allowUnregisteredDialects();
    getOperation().walk(markMultiBuffer);

    AttrTypeReplacer replacer;
    replacer.addReplacement([&](MemRefType type) -> std::optional<Type> {
      auto space = dyn_cast_if_present<SpaceAttr>(type.getMemorySpace());
      if (!space)
        return std::nullopt;
      Attribute kept;
      if (llvm::is_contained(spaces, stringifySpace(space.getValue())))
        kept = HivmDialect::getAttribute(&getContext(), "address_space<" + hivmName(space.getValue()) + ">");
      return MemRefType::get(type.getShape(), type.getElementType(), type.getLayout(), kept);
    });
    replacer.recursivelyReplaceElementsIn(getOperation(), /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  }
};

} // namespace
} // namespace mlir::tle
