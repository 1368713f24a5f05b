#ifndef TLE_PASSES_TD
#define TLE_PASSES_TD

include "mlir/Pass/PassBase.td"

def TleToLinalg : Pass<"tle-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Replace the ops on buffers with upstream ops";
  let description = [{
    | Op | Becomes |
    |---|---|
    | `tle.alloc` | `memref.alloc`, with `stages` kept as `tle.stages` |
    | `tle.subview` | `memref.subview` at clamped offsets |
    | `tle.copy` | `memref.copy` between subviews, through a temporary if the two may overlap |
    | `tle.to_tensor` | `bufferization.to_tensor`, of a copy if the buffer may be written while the tensor is needed |
    | `tle.write` | `bufferization.materialize_in_destination` |
    | `tle.add` to `tle.min` | `arith` on tensors, or `linalg.elemwise_binary` on the buffers |

    Types keep their `#tle.space`.
  }];
  let options = [
    Option<"namedMath", "named-math", "bool", "false",
           "Use linalg.elemwise_binary, which needs no temporary, for f16 and f32 buffers that do not partly overlap">
  ];
  let dependentDialects = ["arith::ArithDialect", "bufferization::BufferizationDialect", "linalg::LinalgDialect",
                           "memref::MemRefDialect"];
}

def TleToHivm : Pass<"tle-to-hivm", "::mlir::ModuleOp"> {
  let summary = "Spell memory spaces and multi-buffering as the Ascend compiler does";
  let description = [{
    Runs after `--tle-to-linalg`. The listed spaces become `#hivm.address_space` attributes; the others are dropped,
    which leaves placement to the Ascend compiler. `tle.stages` becomes an `annotation.mark` op.
  }];
  let options = [ListOption<"spaces", "spaces", "std::string", "The spaces to keep, such as l1,ub">];
  let dependentDialects = ["HivmDialect"];
}

#endif // TLE_PASSES_TD
