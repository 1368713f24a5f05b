#include "Conversion/Passes.h"

namespace mlir::tle {

#define GEN_PASS_DEF_TLETOHIVM
#include "Conversion/Passes.h.inc"

namespace {

struct TleToHivmPass : impl::TleToHivmBase<TleToHivmPass> {
  void runOnOperation() override {
    AttrTypeReplacer replacer;
    replacer.addReplacement([](MemRefType type) -> Type {
      bool isOnChip = isa_and_present<SpaceAttr>(type.getMemorySpace());
      return isOnChip ? MemRefType(MemRefType::Builder(type).setMemorySpace({})) : type;
    });
    replacer.recursivelyReplaceElementsIn(getOperation(), /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  }
};

} // namespace
} // namespace mlir::tle
