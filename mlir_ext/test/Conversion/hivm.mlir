// RUN: tle-opt %s --allow-unregistered-dialect --tle-to-linalg --tle-to-hivm | FileCheck %s

// CHECK-LABEL: @spaces_go_and_vendor_ops_pass_through
// CHECK-NEXT: "scope.scope"
// CHECK-NEXT: %[[KEYS:.*]] = memref.alloc() : memref<8xf16>
// CHECK-NEXT: "annotation.mark"(%[[KEYS]]) {hivm.multi_buffer = 2 : i32} : (memref<8xf16>) -> ()
// CHECK: {hivm.tcore_type = #hivm.tcore_type<CUBE>}
func.func @spaces_go_and_vendor_ops_pass_through() {
  "scope.scope"() ({
    %keys = tle.alloc : memref<8xf16, #tle.space<l1>>
    "annotation.mark"(%keys) {hivm.multi_buffer = 2 : i32} : (memref<8xf16, #tle.space<l1>>) -> ()
    "scope.return"() : () -> ()
  }) {hivm.tcore_type = #hivm.tcore_type<CUBE>} : () -> ()
  return
}
