// A stand-in for the Ascend compiler's `hivm` dialect.
//
// MLIR refuses an unregistered attribute as a memory space. This dialect therefore accepts any `#hivm...` attribute
// and any `hivm.` op, and prints them as they were written.
#ifndef TLE_DIALECT_HIVM_H
#define TLE_DIALECT_HIVM_H

#include "Upstream.h"

namespace mlir::tle {

class HivmDialect : public Dialect {
public:
  explicit HivmDialect(MLIRContext *context);
  static constexpr StringLiteral getDialectNamespace() { return "hivm"; }

  /// The attribute that prints as `#hivm.<text>`.
  static Attribute getAttribute(MLIRContext *context, const Twine &text);

  Attribute parseAttribute(DialectAsmParser &parser, Type type) const override;
  void printAttribute(Attribute attribute, DialectAsmPrinter &printer) const override;
};

} // namespace mlir::tle

MLIR_DECLARE_EXPLICIT_TYPE_ID(mlir::tle::HivmDialect)

#endif // TLE_DIALECT_HIVM_H
