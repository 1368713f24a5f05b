// RUN: tle-opt %s --allow-unregistered-dialect --tle-to-linalg --tle-to-hivm=spaces=l1 | FileCheck %s
// RUN: not tle-opt %s --allow-unregistered-dialect --tle-to-hivm=spaces=l9 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: unknown memory space 'l9'

// CHECK-LABEL: @spaces
// CHECK-NEXT: %[[KEYS:.*]] = memref.alloc() : memref<8xf16, #hivm.address_space<cbuf>>
// CHECK-NEXT: "annotation.mark"(%[[KEYS]]) {hivm.multi_buffer = 3 : i32}
// CHECK-NEXT: memref.alloc() : memref<8xf32>
func.func @spaces() {
  %keys = tle.alloc {stages = 3 : i32} : memref<8xf16, #tle.space<l1>>
  %scores = tle.alloc : memref<8xf32, #tle.space<ub>>
  return
}

// CHECK-LABEL: @vendor_ops_pass_through
// CHECK-NEXT: "scope.scope"
// CHECK-NEXT: memref.alloc
// CHECK-NEXT: "hivm.hir.sync_block_set"() {pipe = #hivm.pipe<PIPE_FIX>}
// CHECK: {hivm.tcore_type = #hivm.tcore_type<CUBE>}
func.func @vendor_ops_pass_through() {
  "scope.scope"() ({
    %scores = tle.alloc : memref<8xf32, #tle.space<ub>>
    "hivm.hir.sync_block_set"() {pipe = #hivm.pipe<PIPE_FIX>} : () -> ()
    "scope.return"() : () -> ()
  }) {hivm.tcore_type = #hivm.tcore_type<CUBE>} : () -> ()
  return
}
