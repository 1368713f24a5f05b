#ifndef TLE_OPS_TD
#define TLE_OPS_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Interfaces/ViewLikeInterface.td"

def Tle_Dialect : Dialect {
  let name = "tle";
  let cppNamespace = "::mlir::tle";
  let summary = "Explicit on-chip buffers";
  let description = [{
    A *buffer* is a statically shaped memref whose memory space is a `#tle.space`; any other memref is global memory.
    Buffers have reference semantics and tensors have value semantics: `tle.to_tensor` and `tle.write` cross between
    the two. Upstream ops such as `linalg.fill` and `memref.load` may be used on buffers too.

    `--tle-to-linalg` replaces every buffer op with upstream ops. `tle.print` and `tle.from_address` have no upstream
    equivalent and are left for the back end.
  }];
  let useDefaultAttributePrinterParser = 1;
}

def Tle_Space : I32EnumAttr<"Space", "on-chip memory", [
    I32EnumAttrCase<"UB", 0, "ub">, I32EnumAttrCase<"L1", 1, "l1">, I32EnumAttrCase<"L0A", 2, "l0a">,
    I32EnumAttrCase<"L0B", 3, "l0b">, I32EnumAttrCase<"L0C", 4, "l0c">]> {
  let cppNamespace = "::mlir::tle";
  let genSpecializedAttr = 0;
}

def Tle_SpaceAttr : EnumAttr<Tle_Dialect, Tle_Space, "space"> {
  let summary = "The on-chip memory that holds a buffer";
  let description = [{
    ```mlir
    memref<64x576xbf16, #tle.space<l1>>
    ```
  }];
  let assemblyFormat = "`<` $value `>`";
}

def Tle_Buffer : Type<CPred<"::mlir::tle::isBuffer($_self)">, "statically shaped memref in a #tle.space",
                      "::mlir::MemRefType">;

class Tle_Op<string mnemonic, list<Trait> traits = []> : Op<Tle_Dialect, mnemonic, traits>;

class Tle_TensorMatchesBuffer<string tensor> : TypesMatchWith<
    "the tensor has the buffer's shape and element type", "buffer", tensor, "::mlir::tle::tensorTypeOf($_self)">;

def Tle_AllocOp : Tle_Op<"alloc"> {
  let summary = "A new buffer with undefined contents";
  let description = [{
    The buffer has positive sizes and the identity layout. There is no deallocation.

    ```mlir
    %keys = tle.alloc : memref<64x576xbf16, #tle.space<l1>>
    ```
  }];
  let results = (outs Res<Tle_Buffer, "", [MemAlloc<DefaultResource>]>:$buffer);
  let assemblyFormat = "attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Tle_CopyOp : Tle_Op<"copy"> {
  let summary = "Copies a box between global memory and a buffer, or between buffers";
  let description = [{
    Copies the box from index 0 up to `extents`, each clamped to the range from 0 to the smaller of the two sizes.
    Nothing outside the box is read or written. Without extents the shapes must agree, and everything is copied.
    Overlapping views behave as if the source were read before anything is written.

    ```mlir
    tle.copy %rows, %keys [%valid, %c576]
        : memref<64x576xbf16, strided<[?, 1], offset: ?>> to memref<64x576xbf16, #tle.space<l1>>
    ```
  }];
  let arguments = (ins Arg<AnyStridedMemRef, "", [MemRead]>:$source, Arg<AnyStridedMemRef, "", [MemWrite]>:$target,
                       Variadic<Index>:$extents);
  let assemblyFormat = "$source `,` $target (` ` `[` $extents^ `]`)? attr-dict `:` type($source) `to` type($target)";
  let hasVerifier = 1;
}

def Tle_ToTensorOp : Tle_Op<"to_tensor", [Tle_TensorMatchesBuffer<"result">]> {
  let summary = "The value that a buffer holds now";
  let description = [{
    Later writes to the buffer do not change the tensor, and nothing done to the tensor changes the buffer. The
    lowering copies only if the buffer may be written while the tensor is still needed.

    ```mlir
    %value = tle.to_tensor %tile : memref<1024xf32, #tle.space<ub>>
    ```
  }];
  let arguments = (ins Arg<Tle_Buffer, "", [MemRead]>:$buffer);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def Tle_WriteOp : Tle_Op<"write", [Tle_TensorMatchesBuffer<"value">]> {
  let summary = "Stores a tensor in a buffer or view";
  let description = [{
    ```mlir
    tle.write %value, %tile : memref<1024xf32, #tle.space<ub>>
    ```
  }];
  let arguments = (ins AnyStaticShapeTensor:$value, Arg<Tle_Buffer, "", [MemWrite]>:$buffer);
  let assemblyFormat = "$value `,` $buffer attr-dict `:` type($buffer)";
}

def Tle_SubviewOp : Tle_Op<"subview", [Pure, ViewLikeOpInterface]> {
  let summary = "A window on a buffer that shares its storage";
  let description = [{
    The sizes are those of the result type, whose layout has the source's strides times `strides` and a dynamic offset.
    If the result has a lower rank, the leading dimensions are indexed and dropped; `offsets` and `strides` have an entry
    for those too. Offsets are clamped so that the window stays inside the source.

    ```mlir
    %odd = tle.subview %tile[%row, %c1] [1, 2]
        : memref<8x32xf32, #tle.space<ub>> to memref<4x16xf32, strided<[32, 2], offset: ?>, #tle.space<ub>>
    ```
  }];
  let arguments = (ins Tle_Buffer:$source, Variadic<Index>:$offsets, DenseI64ArrayAttr:$strides);
  let results = (outs Tle_Buffer:$result);
  let assemblyFormat = "$source `[` $offsets `]` $strides attr-dict `:` type($source) `to` type($result)";
  let extraClassDeclaration = [{
    ::mlir::Value getViewSource() { return getSource(); }
    /// The window's size in each dimension of the source.
    ::llvm::SmallVector<int64_t> getSizes();
    /// The largest offset along `dim` at which the window fits; negative if it never does.
    int64_t getMaxOffset(unsigned dim);
  }];
  let hasVerifier = 1;
}

class Tle_BinaryOp<string mnemonic, string what, string details = ""> : Tle_Op<mnemonic,
    [AllShapesMatch<["lhs", "rhs", "out"]>, AllElementTypesMatch<["lhs", "rhs", "out"]>]> {
  let summary = "Elementwise " # what # " of two buffers";
  let description = "Both inputs are read before `out` is written, so the three may overlap in any way. " # details #
      "\n\n```mlir\ntle." # mnemonic # " %a, %b, %a : !buffer, !buffer, !buffer\n```\n";
  let arguments = (ins Arg<Tle_Buffer, "", [MemRead]>:$lhs, Arg<Tle_Buffer, "", [MemRead]>:$rhs,
                       Arg<Tle_Buffer, "", [MemWrite]>:$out, UnitAttr:$is_unsigned);
  let assemblyFormat = [{
    (`unsigned` $is_unsigned^)? $lhs `,` $rhs `,` $out attr-dict `:` type($lhs) `,` type($rhs) `,` type($out)
  }];
}

defvar Tle_OrderDetails = "A NaN loses to a number, and `unsigned` compares integers as unsigned.";

def Tle_AddOp : Tle_BinaryOp<"add", "sum">;
def Tle_SubOp : Tle_BinaryOp<"sub", "difference">;
def Tle_MulOp : Tle_BinaryOp<"mul", "product">;
def Tle_DivOp : Tle_BinaryOp<"div", "quotient", "Integer division truncates, and is signed unless marked `unsigned`.">;
def Tle_MaxOp : Tle_BinaryOp<"max", "maximum", Tle_OrderDetails>;
def Tle_MinOp : Tle_BinaryOp<"min", "minimum", Tle_OrderDetails>;

def Tle_FromAddressOp : Tle_Op<"from_address", [Pure]> {
  let summary = "Global memory at a computed address";
  let description = [{
    The inverse of `memref.extract_aligned_pointer_as_index`, for pointers that were loaded from memory or cast.

    ```mlir
    %row = tle.from_address %address : memref<?xf32>
    ```
  }];
  let arguments = (ins I64:$address);
  let results = (outs MemRefRankOf<[AnyType], [1]>:$result);
  let assemblyFormat = "$address attr-dict `:` type($result)";
}

def Tle_PrintOp : Tle_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Prints scalars and tensors, one line per element";
  let description = [{
    Each line starts with the program id, the element's index and `prefix`. `is_signed` has one entry per value.

    ```mlir
    tle.print " x: " (%x, %n : tensor<4xf32>, i32) {is_signed = array<i1: true, false>, hex}
    ```
  }];
  let arguments = (ins StrAttr:$prefix, Variadic<AnyType>:$values, DenseBoolArrayAttr:$is_signed, UnitAttr:$hex);
  let assemblyFormat = "$prefix (` ` `(` $values^ `:` type($values) `)`)? attr-dict";
  let hasVerifier = 1;
}

#endif // TLE_OPS_TD
