#ifndef TLE_PASSES_TD
#define TLE_PASSES_TD

include "mlir/Pass/PassBase.td"

def TleToLinalg : Pass<"tle-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Replace the ops on buffers with upstream ops";
  let description = [{
    | Op | Becomes |
    |---|---|
    | `tle.alloc` | `memref.alloc` |
    | `tle.subview` | `memref.subview` at clamped offsets |
    | `tle.copy` | `memref.copy` between subviews, through a temporary if the two may overlap |
    | `tle.to_tensor` | `bufferization.to_tensor`, of a copy if the buffer may be written while the tensor is needed |
    | `tle.write` | `bufferization.materialize_in_destination` |
    | `tle.add` to `tle.min` | `arith` on tensors, and a write of the result |

    Types keep their `#tle.space`.
  }];
  let dependentDialects = ["arith::ArithDialect", "bufferization::BufferizationDialect", "memref::MemRefDialect"];
}

def TleToHivm : Pass<"tle-to-hivm", "::mlir::ModuleOp"> {
  let summary = "Leave the placement of buffers to the Ascend compiler";
  let description = [{
    Runs after `--tle-to-linalg`, and removes every `#tle.space`: that compiler gives each buffer a space by its use.
  }];
}

#endif // TLE_PASSES_TD
