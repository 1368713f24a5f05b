#include "Dialect/Hivm.h"

using namespace mlir;
using namespace mlir::tle;

MLIR_DEFINE_EXPLICIT_TYPE_ID(mlir::tle::HivmDialect)

namespace {

struct VerbatimStorage : AttributeStorage {
  using KeyTy = StringRef;

  explicit VerbatimStorage(StringRef text) : text(text) {}
  bool operator==(StringRef other) const { return text == other; }
  static VerbatimStorage *construct(AttributeStorageAllocator &allocator, StringRef text) {
    return new (allocator.allocate<VerbatimStorage>()) VerbatimStorage(allocator.copyInto(text));
  }

  StringRef text;
};

struct VerbatimAttr : Attribute::AttrBase<VerbatimAttr, Attribute, VerbatimStorage> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VerbatimAttr)
  using Base::Base;
  static constexpr StringLiteral name = "hivm.verbatim";

  StringRef getText() const { return getImpl()->text; }
};

} // namespace

HivmDialect::HivmDialect(MLIRContext *context) : Dialect(getDialectNamespace(), context, TypeID::get<HivmDialect>()) {
  addAttributes<VerbatimAttr>();
  allowUnknownOperations();
}

Attribute HivmDialect::getAttribute(MLIRContext *context, const Twine &text) {
  std::string spelled = text.str();
  return VerbatimAttr::get(context, StringRef(spelled));
}

Attribute HivmDialect::parseAttribute(DialectAsmParser &parser, Type) const {
  return getAttribute(getContext(), parser.getFullSymbolSpec());
}

void HivmDialect::printAttribute(Attribute attribute, DialectAsmPrinter &printer) const {
  printer << cast<VerbatimAttr>(attribute).getText();
}
